//! The text of an emitted crate, with a `@KEY@` for each part that depends on the program.

use std::collections::BTreeMap;

pub(super) const MANIFEST: &str = include_str!("templates/Cargo.toml.in");
pub(super) const BUILD_SCRIPT: &str = include_str!("templates/build.rs.in");
pub(super) const HEADER: &str = include_str!("templates/model.h.in");
pub(super) const LIBRARY: &str = include_str!("templates/lib.rs.in");
pub(super) const STEPS: &str = include_str!("templates/steps.rs.in");
pub(super) const KERNELS: &str = include_str!("templates/kernels.rs.in");

pub(super) fn filled(template: &str, values: &BTreeMap<&str, String>) -> String {
    template.split('@').enumerate().map(|(at, part)| if at % 2 == 0 { part } else { &values[part] }).collect()
}
