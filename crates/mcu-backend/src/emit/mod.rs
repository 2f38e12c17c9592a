//! A program as a `no_std` crate, with a header for C.

mod names;
mod ports;
mod templates;

use std::collections::{BTreeMap, BTreeSet};

use mcu_kernels::SOURCES;
use mcu_kernels::task::PADDING;

use crate::program::Program;
use ports::Ports;
pub use ports::{PortNotes, Quantisation};

/// One file of an emitted crate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile {
    /// Its path in the crate's folder.
    pub path: String,
    /// Its contents.
    pub bytes: Vec<u8>,
}

impl Program {
    /// What `Cargo.toml` of an emitted crate starts with.
    pub const EMITTED_MARK: &str = "# Written by popfit emit";

    /// The files of a crate that runs it, with `Cargo.toml` first. The crate, its header and its C functions are called by `name`,
    /// once that is made an identifier.
    pub fn emit(&self, name: &str, notes: &PortNotes) -> Vec<SourceFile> {
        let (name, modules, ports) =
            (names::identifier(name, "model"), self.modules(), Ports::new(self, notes));
        let arms = self.kernels.iter().enumerate().map(|(number, kernel)| {
            format!(
                "                {number} => (const {{ &{:?} }}.run(&task), {}),\n",
                kernel.run, kernel.operands
            )
        });
        let steps = self.steps.iter().map(|step| {
            let addresses = step
                .addresses
                .iter()
                .map(|&address| if address == PADDING { " PADDING,".into() } else { format!(" {address},") });
            format!("    {},{}\n", step.kernel, String::from_iter(addresses))
        });
        let values = [
            ("MARK", Self::EMITTED_MARK.into()),
            ("NAME", name.clone()),
            ("UPPER_NAME", name.to_ascii_uppercase()),
            ("DEPENDENCIES", if modules.contains("transcendental") { "libm = \"0.2\"\n" } else { "" }.into()),
            ("ARENA_BYTES", self.arena_bytes.to_string()),
            ("ALIGNMENT", self.alignment.to_string()),
            ("ALIGNMENT_BITS", (8 * self.alignment).to_string()),
            ("ADDRESS_BITS", (8 * self.address_bytes()).to_string()),
            ("WEIGHT_BYTES", self.weights.bytes().len().to_string()),
            ("CONSTANT_BYTES", self.constants.bytes().len().to_string()),
            ("MODULES", modules.iter().map(|module| format!("use crate::kernels::{module}::*;\n")).collect()),
            ("ARMS", arms.collect()),
            ("STEPS", steps.collect()),
        ];
        let values = BTreeMap::from_iter(values.into_iter().chain(ports.values(&name)));
        let text =
            |path: &str, template: &str| (path.to_owned(), templates::filled(template, &values).into_bytes());
        let kernels = SOURCES
            .iter()
            .filter(|(module, _)| modules.contains(module))
            .map(|(module, source)| format!("\npub mod {module} {{\n{source}}}\n"));
        let files = [
            text("Cargo.toml", templates::MANIFEST),
            text("build.rs", templates::BUILD_SCRIPT),
            text(&format!("include/{name}.h"), templates::HEADER),
            text("src/lib.rs", templates::LIBRARY),
            text("src/steps.rs", templates::STEPS),
            (
                "src/kernels.rs".into(),
                (templates::filled(templates::KERNELS, &values) + &String::from_iter(kernels)).into_bytes(),
            ),
            ("src/weights.bin".into(), self.weights.bytes().into()),
            ("src/constants.bin".into(), self.constants.bytes().into()),
        ];
        files.map(|(path, bytes)| SourceFile { path, bytes }).into()
    }

    /// Those of the kernels' modules that it needs.
    fn modules(&self) -> BTreeSet<&'static str> {
        let (mut found, mut pending) = (
            BTreeSet::new(),
            Vec::from_iter(self.kernels.iter().map(|kernel| kernel.type_name).chain(["::task::"])),
        );
        while let Some(text) = pending.pop() {
            let named = SOURCES.iter().filter(|(module, _)| text.contains(&format!("::{module}::")));
            pending.extend(named.filter(|(module, _)| found.insert(*module)).map(|(_, source)| *source));
        }
        found
    }
}
