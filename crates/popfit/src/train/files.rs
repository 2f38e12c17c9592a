//! Writing the trained model.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use ir_core::{DType, Data, TensorType};
use onnx_io::{NewValue, RevisedModel, Revision};
use ops::Scalar;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use transforms::Lora;

use super::adapters::{Adapter, Base, as_operands, write_merged};
use super::divergence::is_finite;

use super::error::TrainError;
use super::statistics::Statistic;
use super::trainer::Trainer;

use crate::Error;
use crate::atomic_file::{self, Draft};
use crate::model::Source;

impl Trainer {
    /// Writes the ONNX model that it was made from, with the trained weights and every other byte as it was. A batch
    /// norm in training mode gets its running statistics, and it and any dropout are put into inference mode. A low-rank update
    /// is merged into a matrix of floats, and becomes further nodes beside a quantised one.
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
        let mut revision = Revision::default();
        for (learned, narrowed) in
            self.engine.learned.iter().zip(&narrowed).filter(|_| self.training.lora.is_none())
        {
            let bytes = narrowed.as_ref().map_or(&self.engine.memory()[learned.kept[0].clone()], Data::bytes);
            revision.values.push((&learned.name, NewValue::Bytes(bytes)));
        }
        let (scale, mut merged) = (self.training.lora.map_or(0.0, |lora| lora.scale()), Vec::new());
        for Adapter { name, base } in &self.adapters {
            let factors = move || {
                Lora::factor_names(name).map(|factor| self.weight(&factor).expect("it is trained, and sound"))
            };
            match base {
                Base::Floats(matrix) => {
                    merged.push((name, matrix.bytes().len(), move |out: &mut dyn Write| {
                        write_merged(matrix, &factors(), scale, out)
                    }))
                }
                Base::Quantised(product, dtype) => {
                    revision.updates.push((product, as_operands(&factors(), scale, *dtype)?))
                }
            }
        }
        revision
            .values
            .extend(merged.iter().map(|(name, len, write)| (name.as_str(), NewValue::Written(*len, write))));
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
        revision.statistics = running.iter().map(|(source, value)| (*source, value.bytes())).collect();
        revision.has_dropout = self.has_dropout;

        let path = path.as_ref();
        let revision = self.revision(path, revision)?;
        // Both are written before either takes its name, or a failure would pair new data with an old model.
        let model = draft(path, |file| revision.write(file))?;
        let data = revision
            .has_data()
            .then(|| atomic_file::external_data(path).map_err(cannot_write(path)))
            .transpose()?;
        let data = data
            .map(|path| draft(&path, |file| revision.write_data(file)).map(|draft| (path, draft)))
            .transpose()?;
        self.files.check()?;
        data.into_iter().try_for_each(|(path, draft)| commit(&path, draft))?;
        commit(path, model)
    }

    /// Writes only the factors of the [low-rank updates](crate::Training::lora), as safetensors.
    pub fn save_adapters(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, lora) = (
            path.as_ref(),
            self.training
                .lora
                .ok_or_else(|| TrainError::BadSettings("only LoRA has adapters to save".into()))?,
        );
        self.check_sound()?;
        self.check_not_source(path)?;
        let factors = self
            .engine
            .learned
            .iter()
            .map(|own| (own.name.clone(), &own.ty, &self.engine.memory()[own.kept[0].clone()]));
        let metadata = vec![("r", lora.rank.to_string()), ("lora_alpha", lora.alpha.to_string())];
        commit(path, draft(path, |file| write_tensors(file, &Vec::from_iter(factors), metadata))?)
    }

    /// Refuses now what [`save_model`](Self::save_model) would refuse of this path and this model after training.
    pub(super) fn check_model_path(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.revision(path.as_ref(), Revision::default()).map(drop)
    }

    fn revision<'v>(&self, path: &Path, revision: Revision<'v>) -> Result<RevisedModel<'v>, Error> {
        let refuse =
            |path: &Path, why: &str| Error::Write { path: path.into(), cause: io::Error::other(why) };
        let Source::Onnx(model) = &self.source else {
            return Err(refuse(path, "the model did not come from ONNX"));
        };
        let data = atomic_file::external_data(path);
        let location = data.as_ref().ok().and_then(|data| data.file_name()?.to_str());
        let (revision, is_named) =
            (self.files.read(|| model.trained(revision, location.unwrap_or_default()))?, location.is_some());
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

pub(super) fn stored_type(ty: &TensorType) -> Dtype {
    if ty.dtype == DType::F64 { Dtype::F64 } else { Dtype::F32 }
}

/// Writes safetensors in this order, with no copy of them.
pub(super) fn write_tensors(
    file: &mut dyn Write,
    tensors: &[(String, &TensorType, &[u8])],
    metadata: Vec<(&str, String)>,
) -> io::Result<()> {
    let mut end = 0;
    let infos = tensors.iter().map(|(name, ty, bytes)| {
        end += bytes.len();
        (
            name.clone(),
            TensorInfo {
                dtype: stored_type(ty),
                shape: ty.shape.to_vec(),
                data_offsets: (end - bytes.len(), end),
            },
        )
    });
    let metadata = metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let header = Metadata::new(Some(metadata), infos.collect()).map_err(io::Error::other)?;
    // A `Value` sorts its keys, so the same state gives the same bytes.
    let mut header = serde_json::to_value(header)?.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    tensors.iter().try_for_each(|(.., bytes)| file.write_all(bytes))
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
