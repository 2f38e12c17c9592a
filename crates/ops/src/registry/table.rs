//! The table of definitions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use ir_core::TensorId;

use super::subgraph::Outputs;
use crate::{Builder, Error, OpName, Request};

type Definition = Arc<dyn Fn(&mut Builder<'_>, &Request) -> Outputs + Send + Sync>;
type SingleDefinition = Box<dyn Fn(&mut Builder<'_>, &Request) -> Result<TensorId, Error> + Send + Sync>;

/// Definitions that turn a named op with attributes into ops of a graph.
///
/// The default has ONNX's standard ops, those of `ai.onnx.ml` on numbers, those that ONNX Runtime's tools write (mostly
/// in `com.microsoft`), and PopART's dynamic ones (in `ai.graphcore`).
#[derive(Clone)]
pub struct Registry {
    /// Each with whether it takes shapes that vary.
    definitions: BTreeMap<OpName, (Definition, bool)>,
    refusals: Vec<(&'static str, &'static str)>,
}

/// For definitions in terms of other standard ops.
pub(super) static STANDARD: LazyLock<Registry> = LazyLock::new(Registry::default);

impl Registry {
    pub(super) fn empty() -> Self {
        Self { definitions: BTreeMap::new(), refusals: Vec::new() }
    }

    /// Defines an op from the version in `since` up to that of its next definition.
    pub fn register(
        &mut self,
        since: OpName,
        definition: impl Fn(&mut Builder<'_>, &Request) -> Result<Vec<TensorId>, Error> + Send + Sync + 'static,
    ) {
        self.insert(since, Arc::new(definition));
    }

    /// Defines an op that has one output. Unless it is a standard one, its name begins with its domain and a dot.
    pub(super) fn define(
        &mut self,
        name: &str,
        since: u32,
        definition: impl Fn(&mut Builder<'_>, &Request) -> Result<TensorId, Error> + Send + Sync + 'static,
    ) {
        self.insert_single(name, since, Box::new(definition));
    }

    // These two are kept out of line, or each of over a hundred definitions would have its own copy.
    #[inline(never)]
    fn insert_single(&mut self, name: &str, since: u32, definition: SingleDefinition) {
        let (domain, name) = name.rsplit_once('.').unwrap_or(("", name));
        self.register(OpName::new(domain, name, since), move |builder, node| {
            Ok(vec![definition(builder, node)?])
        });
    }

    #[inline(never)]
    fn insert(&mut self, since: OpName, definition: Definition) {
        self.definitions.insert(since, (definition, false));
    }

    /// Lets the definitions so far of an op take inputs whose [shapes vary](ir_core::Shape::is_ranged). Others are refused
    /// those, since one that reads only their bounds would compute wrong values.
    pub fn allow_ranges(&mut self, op: &OpName) {
        self.allow_ranges_where(|own| (&own.domain, &own.name) == (&op.domain, &op.name));
    }

    pub(super) fn allow_ranges_where(&mut self, is_allowed: impl Fn(&OpName) -> bool) {
        self.definitions.iter_mut().for_each(|(op, (_, takes_ranges))| *takes_ranges |= is_allowed(op));
    }

    /// Whether the op has a definition at its version.
    pub fn contains(&self, op: &OpName) -> bool {
        self.find(op).is_some()
    }

    fn find(&self, op: &OpName) -> Option<&(Definition, bool)> {
        let (since, definition) = self.definitions.range(..=op).next_back()?;
        ((&since.domain, &since.name) == (&op.domain, &op.name)).then_some(definition)
    }

    /// Builds an op and gives its outputs.
    ///
    /// # Errors
    /// Besides the definition's own, [`Error::Unsupported`] for any attribute or input that it did not
    /// look at and any output that it did not give. Only [private](crate::Attribute::is_private) attributes are
    /// ignored.
    pub fn build(&self, builder: &mut Builder<'_>, request: &Request) -> Result<Vec<TensorId>, Error> {
        let (definition, takes_ranges) =
            self.find(request.op()).ok_or_else(|| Error::Unsupported(request.op().to_string()))?;
        request.forget_reads();
        for input in request.given().filter(|_| !takes_ranges) {
            let ty = builder.ty(input)?;
            if ty.shape.is_ranged() {
                return Err(Error::Ranged(format!("its input {ty}")));
            }
        }
        let before = std::mem::replace(&mut builder.adds_conditions, true);
        let outputs = definition(builder, request);
        builder.adds_conditions = before;
        let outputs = outputs?;
        request.check_served(outputs.len())?;
        Ok(outputs)
    }

    /// Notes what the definitions of these ops refuse although their specification allows it.
    pub(super) fn refuses(&mut self, names: &[&'static str], what: &'static str) {
        self.refusals.extend(names.iter().map(|&name| (name, what)));
    }

    /// A Markdown table of the ops: for each, the first version that it is defined for, and what is refused.
    pub fn to_markdown(&self) -> String {
        let mut versions = BTreeMap::new();
        for op in self.definitions.keys() {
            versions.entry((&*op.domain, &*op.name)).or_insert(op.version);
        }
        let rows = versions.into_iter().map(|((domain, name), since)| {
            let name = [domain, if domain.is_empty() { "" } else { "." }, name].concat();
            let refusals: Vec<_> =
                self.refusals.iter().filter(|(own, _)| *own == name).map(|&(_, what)| what).collect();
            format!("| {name} | {since} | {} |\n", refusals.join("; "))
        });
        ["| op | from opset | refused |\n|---|---|---|\n".to_owned()].into_iter().chain(rows).collect()
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.definitions.keys()).finish()
    }
}
