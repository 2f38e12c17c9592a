//! Writing the crate that runs a model on a microcontroller.

use std::io::Write;
use std::path::Path;

use mcu_backend::{Program, Quantisation};

use crate::{Error, Explanation, Model, Options, check_destinations, write_atomically};

impl Model {
    /// Compiles it for a [microcontroller](Options::mcu), and writes a `no_std` crate that runs it, with a C header, into a folder.
    /// That must be new, empty or written by this before. The crate and its C functions are called by `name`.
    pub fn emit(
        &self,
        folder: impl AsRef<Path>,
        name: &str,
        options: &Options,
    ) -> Result<Explanation, Error> {
        let folder = folder.as_ref();
        let is_ours = std::fs::read(folder.join("Cargo.toml"))
            .is_ok_and(|text| text.starts_with(Program::EMITTED_MARK.as_bytes()));
        if !is_ours && folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::BadValue(format!(
                "{} has files that popfit did not write; choose a new or an empty folder",
                folder.display()
            )));
        }
        let plan = self.explain(&options.clone().mcu())?;
        let quantisations = self.tflite.iter().flat_map(|own| &own.quantisations);
        let quantisations = quantisations
            .map(|(name, &(scale, zero_point))| (name.clone(), Quantisation { scale, zero_point }))
            .collect();
        for file in plan.mcu.iter().flat_map(|program| program.emit(name, &quantisations)) {
            let path = folder.join(&file.path);
            path.parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .map_err(|cause| Error::cannot_write(&path, cause))?;
            check_destinations(&[&path], &self.files())?;
            write_atomically(&path, |out| out.write_all(&file.bytes))?;
        }
        Ok(plan)
    }
}
