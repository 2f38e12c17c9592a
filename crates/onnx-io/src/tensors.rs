//! The values of initializers and of tensor attributes.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::{Builder, Graph, Scalar};

use crate::{Error, proto, text};
use mapping::Mapping;

#[cfg(target_endian = "big")]
compile_error!("ONNX's weights are little-endian, and are used where they lie");

/// The mapped files that a model's tensors lie in.
pub(crate) struct Files {
    pub(crate) model: Option<Mapping>,
    /// By the names that the model gives them.
    external: BTreeMap<String, (PathBuf, Mapping)>,
}

impl Files {
    /// Maps every file that these tensors name.
    pub(crate) fn map(tensors: &[&proto::Tensor], model: Option<(&Path, Mapping)>) -> Result<Self, Error> {
        let (model_path, model) = model.unzip();
        let mut external = BTreeMap::new();
        for tensor in tensors.iter().filter(|tensor| is_external(tensor)) {
            let refuse = |complaint: &str| Error::Malformed(format!("tensor {:?} {complaint}", tensor.name));
            let location =
                entry(tensor, "location").ok_or_else(|| refuse("is external, but names no file"))?;
            if external.contains_key(location) {
                continue;
            }
            let model_path = model_path.ok_or_else(|| {
                ops::Error::Unsupported("external data for a model read from memory".into())
            })?;
            let naming_tensor = |error: Error| naming(tensor)(ops::Error::Invalid(error.to_string()));
            let path = beside(model_path, &text::to_path(location))
                .map_err(naming_tensor)?
                .ok_or_else(|| refuse(&format!("is in {location:?}, which is outside the model's folder")))?;
            let mapping = Mapping::open(&path).map_err(|error| naming_tensor(error.into()))?;
            if let Some(what) = placeholder(mapping.as_ref()) {
                return Err(refuse(&format!("is in {location:?}, but {what}")));
            }
            external.insert(location.to_owned(), (path, mapping));
        }
        Ok(Self { model, external })
    }

    pub(crate) fn external_paths(&self) -> impl Iterator<Item = &Path> {
        self.external.values().map(|(path, _)| &**path)
    }

    pub(crate) fn external_mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.external.values().map(|(_, mapping)| mapping)
    }

    pub(crate) fn holding(&self, tensor: &proto::Tensor) -> Option<&Mapping> {
        match entry(tensor, "location").filter(|_| is_external(tensor)) {
            Some(location) => self.external.get(location).map(|(_, mapping)| mapping),
            None => self.model.as_ref(),
        }
    }

    pub(crate) fn external_bytes(&self, tensor: &proto::Tensor, needed: usize) -> Result<Bytes, ops::Error> {
        let location = entry(tensor, "location").unwrap_or_default();
        let number = |key: &str, default: usize| {
            entry(tensor, key)
                .map_or(Ok(default), str::parse)
                .map_err(|_| malformed(tensor, &format!("has a bad {key}")))
        };
        let (start, len, file) = (
            number("offset", 0)?,
            number("length", needed)?,
            self.holding(tensor).map(Mapping::bytes).unwrap_or_default(),
        );
        match start.checked_add(len) {
            Some(end) if end <= file.len() => Ok(file.slice(start..end)),
            _ => Err(malformed(
                tensor,
                &format!("takes {len} bytes from {start} on, but {location:?} has only {}", file.len()),
            )),
        }
    }
}

/// What a download left in a file's place, if it is not the file.
pub(crate) fn placeholder(bytes: &[u8]) -> Option<&'static str> {
    let begins = |start: &[u8]| bytes.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if begins(b"version https://git-lfs") {
        return Some("it is a Git LFS pointer; `git lfs pull` fetches the real file");
    }
    (begins(b"<!doctype html") || begins(b"<html")).then_some(WEB_PAGE)
}

pub(crate) const WEB_PAGE: &str = "it looks like a web page; download the raw file";

/// Where a file that a model names really is, unless that is outside the model's folder.
///
/// In a download cache every file is a link into one store, so the folder that the model really is in counts too.
fn beside(model: &Path, location: &Path) -> Result<Option<PathBuf>, Error> {
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(None);
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::Io { path: path.into(), cause });
    let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (file, model) = (real(&folder.join(location))?, real(model)?);
    let is_inside =
        file.starts_with(real(folder)?) || model.parent().is_some_and(|store| file.starts_with(store));
    Ok(is_inside.then_some(file))
}

pub(crate) fn is_external(tensor: &proto::Tensor) -> bool {
    tensor.data_location == proto::Tensor::EXTERNAL
}

pub(crate) fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn malformed(tensor: &proto::Tensor, complaint: &str) -> ops::Error {
    ops::Error::Invalid(format!("tensor {:?} {complaint}", tensor.name))
}

fn naming(tensor: &proto::Tensor) -> impl Fn(ops::Error) -> ops::Error + Copy {
    |error| error.at(format!("tensor {:?}", tensor.name))
}

pub(crate) fn ty(tensor: &proto::Tensor) -> Result<TensorType, ops::Error> {
    let named = naming(tensor);
    let shape = tensor.dims.iter().map(|&len| usize::try_from(len)).collect::<Result<Shape, _>>();
    let shape = shape.map_err(|_| malformed(tensor, "has a negative length"))?;
    let ty = TensorType { dtype: ops::onnx_dtype(tensor.data_type.into()).map_err(named)?, shape };
    ty.check().map_err(|error| named(error.into()))?;
    Ok(ty)
}

/// The type that a tensor's bytes have in the file, where integers of under 8 bits are packed.
pub(crate) fn stored_type(tensor: &proto::Tensor) -> Result<TensorType, ops::Error> {
    let ty = ty(tensor)?;
    let packed = || TensorType::new(DType::U8, [ty.shape.element_count().div_ceil(8 / ty.dtype.bits())]);
    Ok(if ty.dtype.bits() < 8 { packed() } else { ty })
}

/// Adds a tensor to a graph. A large one that is packed stays so, and gets ops that unpack it.
pub(crate) fn add(graph: &mut Graph, tensor: &proto::Tensor, files: &Files) -> Result<TensorId, ops::Error> {
    let (ty, stored) = (ty(tensor)?, graph.add_constant(&tensor.name, stored_value(tensor, files)?));
    if ty.dtype.bits() < 8 {
        Builder::new(graph).with_label(&tensor.name).unpacked(stored, &ty)
    } else {
        Ok(stored)
    }
}

pub(crate) fn value(tensor: &proto::Tensor, files: &Files) -> Result<Data, ops::Error> {
    if ty(tensor)?.dtype.bits() >= 8 {
        return stored_value(tensor, files);
    }
    let mut graph = Graph::new("");
    let unpacked = add(&mut graph, tensor, files)?;
    Builder::new(&mut graph).known(unpacked, &tensor.name)
}

fn stored_value(tensor: &proto::Tensor, files: &Files) -> Result<Data, ops::Error> {
    let (named, ty) = (naming(tensor), stored_type(tensor)?);
    let data = if is_external(tensor) {
        Data::from_bytes(ty.clone(), files.external_bytes(tensor, ty.byte_len())?)
    } else if !tensor.raw_data.is_empty() {
        Data::from_bytes(ty, tensor.raw_data.clone())
    } else {
        listed_values(tensor, ty.dtype).and_then(|list| list.reinterpreted(ty))
    };
    let data = data.map_err(|error| named(error.into()))?;
    Ok(files
        .holding(tensor)
        .cloned()
        .into_iter()
        .fold(data, |data, file| data.with_eviction(move |bytes| file.evict(bytes))))
}

/// The bytes of the elements that a tensor lists one by one.
fn listed_values(tensor: &proto::Tensor, dtype: DType) -> Result<Data, ir_core::Error> {
    fn narrowed<T: Copy + Into<i128>>(values: &[T], dtype: DType) -> Result<Data, ir_core::Error> {
        Data::from_scalars(
            TensorType::new(dtype, [values.len()]),
            values.iter().map(|&value| Scalar::Int(value.into())),
        )
    }
    match dtype {
        DType::F32 => Ok(Data::vector(tensor.float_data.clone())),
        DType::F64 => Ok(Data::vector(tensor.double_data.clone())),
        DType::I64 => Ok(Data::vector(tensor.int64_data.clone())),
        DType::U32 | DType::U64 => narrowed(&tensor.uint64_data, dtype),
        // Half-precision numbers are listed by their bits.
        DType::F16 | DType::BF16 => narrowed(&tensor.int32_data, DType::U16),
        _ => narrowed(&tensor.int32_data, dtype),
    }
}
