//! The public API beside that of another revision, by cargo-semver-checks.
//!
//! Left to itself that tool builds each crate of each revision apart, which takes ten times as long. So it is given
//! rustdoc's JSON, made for a whole workspace at once.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::commands::{cargo, read, root, run, target};
use crate::{revision, signatures};

pub(crate) fn require_tool() -> Result<()> {
    let version = read(cargo().args(["semver-checks", "--version"]));
    version.map(drop).context("install it first: `cargo install --locked cargo-semver-checks`")
}

pub(crate) fn hold(released: &str) -> Result<()> {
    let old = describe(&revision::check_out(released)?, "old")?;
    let new = describe(root(), "new")?;
    let mut broken = Vec::new();
    for file in fs::read_dir(&old)? {
        let name = file?.file_name();
        println!("{}", name.display());
        let mut check = cargo();
        // No release may break a program, whatever its version number would allow.
        check.args(["semver-checks", "--release-type", "minor"]);
        check.arg("--baseline-rustdoc").arg(old.join(&name)).arg("--current-rustdoc").arg(new.join(&name));
        let is_sound = run(&mut check).is_ok();
        let changed = signatures::changed(&old.join(&name), &new.join(&name))?;
        changed.iter().for_each(|item| println!("{item} is gone, or has another type"));
        broken.extend((!is_sound || !changed.is_empty()).then_some(name));
    }
    ensure!(broken.is_empty(), "a program written against {released} could break: {broken:?}");
    Ok(())
}

/// A folder with the JSON of each published library of a workspace.
fn describe(workspace: &Path, name: &str) -> Result<PathBuf> {
    let (build, folder) = (target()?.join(format!("api/build-{name}")), target()?.join("api").join(name));
    for stale in [&build.join("doc"), &folder].into_iter().filter(|stale| stale.exists()) {
        fs::remove_dir_all(stale)?;
    }
    let flags = "-Zunstable-options --output-format json --document-private-items --document-hidden-items --cap-lints allow";
    let mut doc = cargo();
    doc.current_dir(workspace).env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", flags);
    doc.args(["doc", "--lib", "--no-deps", "--locked", "--target-dir"]).arg(&build);
    let packages = cargo_metadata::MetadataCommand::new().current_dir(workspace).no_deps().exec()?.packages;
    let published: Vec<_> = packages.iter().filter(|package| package.publish.is_none()).collect();
    run(doc.args(published.iter().flat_map(|package| ["--package", &package.name])))?;

    fs::create_dir_all(&folder)?;
    for library in published.iter().flat_map(|package| &package.targets).filter(|target| target.is_lib()) {
        let file = format!("{}.json", library.name);
        fs::rename(build.join("doc").join(&file), folder.join(&file))
            .with_context(|| format!("rustdoc made no {file}"))?;
    }
    Ok(folder)
}
