//! The commands, flags, JSON keys and exit statuses of one build beside another's.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::commands::{command, read, target};

const MODEL: &str = "examples/digits/model.onnx";

/// Between them these give every command's report for a model, and each exit status that needs no signal.
const CALLS: &[&str] = &[
    "run --dim batch=1",
    "run --dim batch=1 --target ipu-mk2",
    "run --dim batch=1 --budget 1",
    "run --dim batch=1 --threads none",
    "plan --dim batch=1 --budget min",
    "plan --dim batch=1 --target ipu-mk2",
    "bench --dim batch=1 --runs 1 --profile",
    "export --dim batch=1 --out OUT",
    "train --data examples/digits/inverted.npz --steps 1 --profile --out OUT",
];

/// What the old build has and the new one lacks. An exit status is named by its command.
pub(super) fn changes(old: &Path, new: &Path) -> Result<Vec<String>> {
    let mut changes = Vec::from_iter(options(old)?.difference(&options(new)?).cloned());
    for call in CALLS {
        let ((old_status, old_keys), (new_status, new_keys)) = (outcome(old, call)?, outcome(new, call)?);
        changes.extend(old_keys.difference(&new_keys).cloned());
        changes.extend(call.split(' ').next().filter(|_| old_status != new_status).map(String::from));
    }
    Ok(changes)
}

/// Each command, and each of its flags as `command::--flag`.
fn options(popfit: &Path) -> Result<BTreeSet<String>> {
    let help = read(command(popfit).arg("--help"))?;
    let listed =
        help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let mut options = BTreeSet::new();
    for name in
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next())
    {
        let help = read(command(popfit).args(["help", name]))?;
        let heads = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
        let flags =
            heads.flat_map(|line| line.split([' ', ',']).filter(|word| word.starts_with('-')).take(2));
        options.extend(flags.map(|flag| format!("{name}::{flag}")).chain([name.into()]));
    }
    Ok(options)
}

fn outcome(popfit: &Path, call: &str) -> Result<(Option<i32>, BTreeSet<String>)> {
    let out = target()?.join("gate/released.onnx");
    let words = call.split(' ').map(|word| if word == "OUT" { out.as_os_str() } else { word.as_ref() });
    let output = command(popfit).args(words).args([MODEL, "--json"]).output()?;
    let mut keys = BTreeSet::new();
    add_keys(
        &serde_json::from_slice(&output.stdout).unwrap_or_default(),
        call.split(' ').next().unwrap_or_default(),
        &mut keys,
    );
    Ok((output.status.code(), keys))
}

fn add_keys(value: &Value, command: &str, keys: &mut BTreeSet<String>) {
    keys.extend(value.as_object().into_iter().flatten().map(|(key, _)| format!("{command}::{key}")));
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|member| add_keys(member, command, keys));
}
