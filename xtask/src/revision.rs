//! Other revisions of the repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::commands::{cargo, command, read, root, run, target};

/// The latest release in the history of a revision.
pub(crate) fn last_release(revision: &str) -> Result<Option<String>> {
    let tag =
        read(command("git").args(["describe", "--tags", "--abbrev=0", "--match", "v[0-9]*", revision])).ok();
    let is_whole = read(command("git").args(["rev-parse", "--is-shallow-repository"]))? == "false";
    ensure!(
        tag.is_some() || is_whole,
        "a shallow clone may hide the last release; deepen it, or give --against"
    );
    Ok(tag)
}

pub(crate) fn has_uncommitted_changes() -> Result<bool> {
    Ok(!read(command("git").args(["status", "--porcelain"]))?.is_empty())
}

fn commit_of(revision: &str) -> Result<String> {
    read(command("git").args(["rev-parse", "--verify", &format!("{revision}^{{commit}}")]))
}

/// Puts a revision into the one spare checkout, and gives its folder.
pub(crate) fn check_out(revision: &str) -> Result<PathBuf> {
    let (commit, checkout) = (commit_of(revision)?, target()?.join("gate/checkout"));
    if !checkout.exists() {
        run(command("git")
            .args(["clone", "--quiet", "--shared", "--no-checkout"])
            .args([root(), &checkout]))?;
    }
    // Were its `.git` lost, git would otherwise climb up to the real repository and discard the changes there.
    let mut git = command("git");
    git.current_dir(&checkout).arg("--git-dir=.git");
    run(git.args(["checkout", "--quiet", "--force", "--detach", &commit]))
        .with_context(|| format!("if {} is damaged, delete it", checkout.display()))?;
    Ok(checkout)
}

/// Builds the `popfit` command of a checkout, and gives its path.
pub(crate) fn build(checkout: &Path) -> Result<PathBuf> {
    run(cargo().current_dir(checkout).args(["build", "--release", "--locked", "--target-dir", "target"]))?;
    Ok(checkout.join("target/release/popfit"))
}
