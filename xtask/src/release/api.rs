//! The public items of one workspace beside another's, from rustdoc's JSON.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::signatures;
use crate::commands::{cargo, run, target};

/// The items of the old workspace that are gone or have another type, as `crate::Item` or `Item::member`.
pub(super) fn changes(old: &Path, new: &Path) -> Result<Vec<String>> {
    let (old, new) = (listing(&describe(old, "old")?)?, listing(&describe(new, "new")?)?);
    Ok(old.difference(&new).map(|(name, _)| name.clone()).collect::<BTreeSet<_>>().into_iter().collect())
}

/// All the crates make one list, so that a type can move to another and be re-exported.
fn listing(folder: &Path) -> Result<BTreeSet<(String, String)>> {
    let mut items = BTreeSet::new();
    for file in fs::read_dir(folder)? {
        items.extend(signatures::list(&serde_json::from_slice(&fs::read(file?.path())?)?));
    }
    Ok(items)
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
