//! The registry as a table for people.

use std::collections::BTreeMap;

use super::Registry;

impl Registry {
    /// Notes what the definitions of these standard ops refuse although ONNX allows it.
    pub(super) fn refuses(&mut self, names: &[&'static str], what: &'static str) {
        self.refusals.extend(names.iter().map(|&name| (name, what)));
    }

    /// A Markdown table of the ops: for each, the first version that it is defined for, and what is refused.
    #[doc(hidden)]
    pub fn to_markdown(&self) -> String {
        let mut versions = BTreeMap::new();
        for op in self.definitions.keys() {
            versions.entry((&*op.domain, &*op.name)).or_insert(op.version);
        }
        let rows = versions.into_iter().map(|((domain, name), since)| {
            let refusals = self.refusals.iter().filter(|&&(own, _)| domain.is_empty() && own == name);
            let refusals: Vec<_> = refusals.map(|&(_, what)| what).collect();
            let dot = if domain.is_empty() { "" } else { "." };
            format!("| {domain}{dot}{name} | {since} | {} |\n", refusals.join("; "))
        });
        ["| op | from opset | refused |\n|---|---|---|\n".to_owned()].into_iter().chain(rows).collect()
    }
}
