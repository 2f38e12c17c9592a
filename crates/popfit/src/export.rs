//! Writing an exported model to files.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use onnx_io::Export;

use crate::atomic_file::{self, check_destinations, write_atomically};
use crate::{Error, Model};

impl Model {
    /// Writes what [`export`](Self::export) gave. Each file appears whole or not at all.
    ///
    /// With `external_data`, and always over 2 GB, the weights go to a second file, whose path it returns.
    ///
    /// # Errors
    /// If a file cannot be written, or is one of this model's.
    pub fn save_export(
        &self,
        export: &Export,
        path: &Path,
        external_data: bool,
    ) -> Result<Option<PathBuf>, Error> {
        check_destinations(&[path], &self.files())?;
        if !external_data && export.fits_one_file() {
            return write_atomically(path, |file| export.write(&mut BufWriter::new(file))).map(|()| None);
        }
        let data_path = atomic_file::external_data(path).map_err(|cause| Error::cannot_write(path, cause))?;
        check_destinations(&[&data_path], &self.files())?;
        write_atomically(path, |model| {
            let location = data_path.file_name().and_then(|name| name.to_str());
            let location = location.ok_or_else(|| io::Error::other("its name is not Unicode"))?;
            // Both files are complete before either takes its name.
            let written = write_atomically(&data_path, |data| {
                export.write_with_data(
                    &mut BufWriter::new(&mut *model),
                    location,
                    &mut BufWriter::new(data),
                )?;
                model.sync_all()
            });
            written.map_err(io::Error::other)
        })?;
        Ok(Some(data_path))
    }
}
