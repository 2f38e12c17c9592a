//! The names that a manual shows.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::commands::{command, read};

/// The words that are set as code in some pages.
pub(super) struct Words(BTreeSet<String>);

impl Words {
    /// Those of a checkout's README, its pages for users and its examples.
    pub(super) fn of_manual(checkout: &Path) -> Result<Self> {
        let pages = [
            "README.md",
            "docs/*.md",
            "crates/*/examples/*.rs",
            ":!docs/architecture.md",
            ":!docs/kernels.md",
        ];
        let mut words = BTreeSet::new();
        for file in read(command("git").current_dir(checkout).args(["ls-files", "--"]).args(pages))?.lines() {
            let text = fs::read_to_string(checkout.join(file))?;
            words.extend(
                if file.ends_with(".rs") { Self::of_source(&text) } else { Self::of_markdown(&text) }.0,
            );
        }
        Ok(Self(words))
    }

    /// Those of the lines under `### Upgrading` that the new changelog has and the old one lacks.
    pub(super) fn of_upgrade_steps(old: &Path, new: &Path) -> Result<Self> {
        let old = fs::read_to_string(old.join("CHANGELOG.md")).unwrap_or_default();
        Ok(Self::of_new_steps(&old, &fs::read_to_string(new.join("CHANGELOG.md"))?))
    }

    fn of_new_steps(old: &str, new: &str) -> Self {
        let sections = new.split("\n### Upgrading").skip(1).filter_map(|rest| rest.split("\n#").next());
        let added = sections.flat_map(str::lines).filter(|line| !old.lines().any(|known| known == *line));
        Self::of_markdown(&added.collect::<Vec<_>>().join("\n"))
    }

    fn of_markdown(text: &str) -> Self {
        // A fence has three backticks at each end, so code is every second part either way.
        Self::of_source(&text.split('`').skip(1).step_by(2).collect::<Vec<_>>().join(" "))
    }

    fn of_source(text: &str) -> Self {
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        Self(
            code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)))
                .map(String::from)
                .collect(),
        )
    }

    /// Whether it has every part of a name such as `Options::budget`.
    pub(super) fn shows(&self, name: &str) -> bool {
        name.split("::").all(|part| self.0.contains(part))
    }

    /// Whether it has the name's last part, or the type that the name is a member of.
    pub(super) fn mentions(&self, name: &str) -> bool {
        name.rsplit("::").enumerate().any(|(place, part)| {
            (place == 0 || part.starts_with(char::is_uppercase)) && self.0.contains(part)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_counts_as_shown() {
        let words = Words::of_markdown(
            "Set `--budget min`, or a limit.\n```rust\nOptions::default().dim(x)\n```\nIt has threads.",
        );
        assert!(["--budget", "Options::dim"].iter().all(|name| words.shows(name)));
        assert!(!["limit", "Options::threads", "Model::dim"].iter().any(|name| words.shows(name)));
    }

    #[test]
    fn only_a_new_upgrade_step_excuses_a_change() {
        let old = "## 0.2\n### Upgrading\n- `Old` is gone.\n";
        let new = format!("## 0.3\n### Upgrading\n- `Clock` is `CostModel`.\n### Added\n- `Program`\n{old}");
        let steps = Words::of_new_steps(old, &new);
        assert!(steps.mentions("transforms::Clock") && steps.mentions("Clock::cycles"));
        assert!(!steps.mentions("ops::Old") && !steps.mentions("runtime::Program"));
    }
}
