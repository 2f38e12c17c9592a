//! Writing the crate that runs a model on a microcontroller.

use std::io::Write;
use std::path::Path;

use mcu_backend::{PortNotes, Program, Quantisation};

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
        let mut notes = PortNotes::default();
        if let Some(file) = &self.tflite {
            let each = file
                .quantisations
                .iter()
                .map(|(name, &(scale, zero_point))| (name.clone(), Quantisation { scale, zero_point }));
            (notes.quantisations, notes.aliases) = (each.collect(), file.aliases.clone());
        }
        // The header of another name would have the offsets of another arena.
        for old in folder.join("include").read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if std::fs::read_to_string(&old).is_ok_and(|text| {
                text.starts_with("// The model `") && text.contains("as popfit emit wrote it")
            }) {
                std::fs::remove_file(&old).map_err(|cause| Error::cannot_write(&old, cause))?;
            }
        }
        for file in plan.mcu.iter().flat_map(|program| program.emit(name, &notes)) {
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
