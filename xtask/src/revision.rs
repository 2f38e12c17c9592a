//! Other revisions of the repository.

use std::path::PathBuf;

use anyhow::Result;

use crate::commands::{cargo, command, read, root, run, target};

pub(crate) fn last_release() -> Option<String> {
    read(command("git").args(["describe", "--tags", "--abbrev=0", "--match", "v[0-9]*"])).ok()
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
    run(command("git").current_dir(&checkout).args(["checkout", "--quiet", "--force", "--detach", &commit]))?;
    Ok(checkout)
}

/// The `popfit` command of a revision, which is built once.
pub(crate) fn build(revision: &str) -> Result<PathBuf> {
    let kept = target()?.join(format!("gate/popfit-{}", commit_of(revision)?));
    if !kept.exists() {
        let checkout = check_out(revision)?;
        run(cargo().current_dir(&checkout).args([
            "build",
            "--release",
            "--locked",
            "--target-dir",
            "target",
        ]))?;
        std::fs::copy(checkout.join("target/release/popfit"), &kept)?;
    }
    Ok(kept)
}
