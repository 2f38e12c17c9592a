//! Which crate may depend on which.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cargo_metadata::DependencyKind;

/// Each layer, lowest first, with the layers right below it. What is below those is allowed too.
const LAYERS: &[(&str, &[&str])] = &[
    ("tensor", &[]),
    ("reference", &["tensor"]),
    ("ir-core", &["tensor"]),
    ("regions", &["ir-core"]),
    ("aliases", &["regions"]),
    ("topocons", &["aliases"]),
    ("ops", &["topocons", "reference"]),
    ("transforms", &["ops"]),
    ("memplan", &[]),
    ("checker", &[]),
    ("kernels", &["tensor"]),
    ("mapping", &[]),
    ("mpi", &[]),
    ("runtime", &["checker", "kernels", "mapping", "reference"]),
    ("onnx-io", &["mapping", "ops"]),
    ("host-backend", &["transforms", "memplan", "runtime"]),
    ("ipu-backend", &["transforms", "memplan"]),
    ("tflite-io", &["ops"]),
    ("mcu-kernels", &[]),
    ("mcu-backend", &["checker", "mcu-kernels", "memplan", "transforms"]),
    ("popfit", &["host-backend", "ipu-backend", "mcu-backend", "mpi", "onnx-io", "tflite-io"]),
];

/// Not published, so only tests and benchmarks may use it.
const TEST_SUPPORT: &str = "popfit-onnx-text";

/// The workspace's packages, each with the layers that it, its tests or its benchmarks use.
pub(crate) struct Workspace(BTreeMap<String, Vec<String>>);

impl Workspace {
    pub(crate) fn read() -> Result<Self> {
        let metadata = cargo_metadata::MetadataCommand::new().no_deps().exec()?;
        let published = metadata.packages.into_iter().filter(|package| package.publish.is_none());
        let uses = published.map(|package| {
            let local = package.dependencies.into_iter().filter(|dependency| dependency.path.is_some());
            let local =
                local.filter(|used| used.name != TEST_SUPPORT || used.kind != DependencyKind::Development);
            (package.name.to_string(), local.map(|dependency| dependency.name).collect())
        });
        Ok(Self(uses.collect()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (package, dependencies) in &self.0 {
            let layer = layer_of(package);
            ensure!(LAYERS.iter().any(|(name, _)| *name == layer), "give {layer} its place in {}", file!());
            for used in dependencies.iter().map(|name| layer_of(name)) {
                ensure!(is_below(used, layer), "{layer} depends on {used}, which is not below it");
            }
        }
        Ok(())
    }

    pub(crate) fn package_of(&self, layer: &str) -> Result<&str> {
        self.0.keys().map(String::as_str).find(|package| layer_of(package) == layer_of(layer)).with_context(
            || {
                let names: Vec<_> = LAYERS.iter().map(|(name, _)| *name).collect();
                format!("there is no layer {layer}; choose from {}", names.join(", "))
            },
        )
    }
}

fn layer_of(package: &str) -> &str {
    package.strip_prefix("popfit-").unwrap_or(package)
}

fn is_below(lower: &str, upper: &str) -> bool {
    let mut right_below = LAYERS.iter().filter(|(name, _)| *name == upper).flat_map(|(_, below)| *below);
    right_below.any(|&layer| layer == lower || is_below(lower, layer))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(package: &str, dependency: &str) -> Result<(), String> {
        Workspace([(package.to_owned(), vec![dependency.to_owned()])].into())
            .check()
            .map_err(|e| e.to_string())
    }

    #[test]
    fn a_layer_may_use_only_what_is_below_it() {
        assert_eq!(verdict("popfit-ops", "popfit-ir-core"), Ok(()));
        assert_eq!(
            verdict("popfit-regions", "popfit-ops"),
            Err("regions depends on ops, which is not below it".into())
        );
        assert!(verdict("popfit-kernels", "popfit-ir-core").is_err());
        assert!(verdict("popfit-onnx-io", TEST_SUPPORT).is_err());
        assert!(verdict("popfit-unlisted", "popfit-ir-core").is_err());
    }
}
