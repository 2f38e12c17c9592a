//! Writing the trained model.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use ir_core::{Data, TensorType};
use onnx_io::{RevisedModel, RunningStatistic};
use ops::Scalar;

use super::error::TrainError;
use super::statistics::Statistic;
use super::trainer::Trainer;
use super::trainer::is_finite;
use crate::Error;
use crate::atomic_file::{self, Draft};
use crate::model::Source;

impl Trainer {
    /// Writes the ONNX model that it was made from, with the trained weights and every other byte as it was. A batch
    /// norm in training mode gets its running statistics, and is put into inference mode.
    ///
    /// If the model has external data, all of that goes to one file beside it, named as `path` with `.data` added.
    /// Each file appears whole or not at all.
    ///
    /// # Errors
    /// If a weight is not finite, the model did not come from ONNX, or a file of that model would be replaced.
    pub fn save_model(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.check_sound()?;
        let mut narrowed = Vec::new();
        for learned in &self.engine.learned {
            let own = self.tensors.iter().find(|own| own.name == learned.name && own.ty != learned.ty);
            let value = own.map(|own| narrow(&self.weight(&own.name)?, &own.ty)).transpose()?;
            if value.as_ref().is_some_and(|value| !is_finite(value.ty().dtype, value.bytes())) {
                return Err(
                    TrainError::WeightNotFinite { step: self.steps, name: learned.name.clone() }.into()
                );
            }
            narrowed.push(value);
        }
        let values = self.engine.learned.iter().zip(&narrowed).map(|(learned, narrowed)| {
            (
                &*learned.name,
                narrowed.as_ref().map_or(&self.engine.memory()[learned.kept[0].clone()], Data::bytes),
            )
        });
        let mut running = Vec::new();
        for (Statistic { source, ty, .. }, bytes) in self.statistics.values() {
            let value = Data::from_scalars(source.initial.ty().clone(), Scalar::in_bytes(ty.dtype, bytes))?;
            if !is_finite(value.ty().dtype, value.bytes()) {
                return Err(
                    TrainError::WeightNotFinite { step: self.steps, name: source.name.clone() }.into()
                );
            }
            running.push((source, value));
        }
        let running: Vec<_> = running.iter().map(|(source, value)| (*source, value.bytes())).collect();
        let path = path.as_ref();
        let revision = self.revision(path, values.collect(), &running)?;
        // Both are written before either takes its name, or a failure would pair new data with an old model.
        let model = draft(path, |file| revision.write(file))?;
        if revision.has_data() {
            let path = atomic_file::external_data(path).map_err(cannot_write(path))?;
            commit(&path, draft(&path, |file| revision.write_data(file))?)?;
        }
        commit(path, model)
    }

    /// Refuses now what [`save_model`](Self::save_model) would refuse of this path and this model after training.
    pub(super) fn check_model_path(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.revision(path.as_ref(), Vec::new(), &[]).map(drop)
    }

    fn revision<'v>(
        &self,
        path: &Path,
        values: Vec<(&'v str, &'v [u8])>,
        statistics: &[(&'v RunningStatistic, &'v [u8])],
    ) -> Result<RevisedModel<'v>, Error> {
        let refuse =
            |path: &Path, why: &str| Error::Write { path: path.into(), cause: io::Error::other(why) };
        let Source::Onnx(model) = &self.source else {
            return Err(refuse(path, "the model did not come from ONNX"));
        };
        let data = atomic_file::external_data(path);
        let location = data.as_ref().ok().and_then(|data| data.file_name()?.to_str());
        let (revision, is_named) = (
            self.files
                .read(|| model.revised_for_inference(values, statistics, location.unwrap_or_default()))?,
            location.is_some(),
        );
        self.check_not_source(path)?;
        if revision.has_data() {
            let data = data.map_err(cannot_write(path))?;
            if !is_named {
                return Err(refuse(&data, "ONNX can only name a file in UTF-8"));
            }
            self.check_not_source(&data)?;
        }
        Ok(revision)
    }

    pub(super) fn check_not_source(&self, path: &Path) -> Result<(), Error> {
        let (Source::Onnx(model), Ok(real)) = (&self.source, path.canonicalize()) else { return Ok(()) };
        let mut sources = model.path().into_iter().chain(model.data_files());
        if sources.any(|source| source.canonicalize().is_ok_and(|source| source == real)) {
            let cause = io::Error::other("it is a file of the model that is being trained");
            return Err(Error::Write { path: path.into(), cause });
        }
        Ok(())
    }
}

fn narrow(value: &Data, ty: &TensorType) -> Result<Data, Error> {
    Ok(Data::from_scalars(ty.clone(), value.scalars())?)
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::cannot_write(path, cause)
}

/// A draft that is complete and on the disk.
pub(super) fn draft(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Draft, Error> {
    let attempt = || {
        let mut draft = Draft::new(path)?;
        let mut file = BufWriter::new(draft.file());
        write(&mut file)?;
        file.into_inner()?;
        draft.sync().map(|()| draft)
    };
    attempt().map_err(cannot_write(path))
}

pub(super) fn commit(path: &Path, draft: Draft) -> Result<(), Error> {
    draft.commit().map_err(cannot_write(path))
}
