//! The values of initializers and of tensor attributes.

use std::path::{Component, Path};

use bytes::Bytes;
use ir_core::{DType, Data, Shape, TensorType};
use ops::Scalar;
use rustc_hash::FxHashMap;

use crate::mapping::Mapping;
use crate::{Error, proto};

#[cfg(target_endian = "big")]
compile_error!("ONNX's weights are little-endian, and are used where they lie");

/// The mapped files that a model's tensors lie in.
pub(crate) struct Files {
    model: Option<Mapping>,
    /// By the names that the model gives them.
    external: FxHashMap<String, Mapping>,
}

impl Files {
    pub(crate) fn map(
        graph: &proto::Graph,
        model: Option<Mapping>,
        folder: Option<&Path>,
    ) -> Result<Self, Error> {
        let attributes =
            graph.node.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.t.as_ref());
        let mut files = FxHashMap::default();
        for tensor in graph.initializer.iter().chain(attributes).filter(|tensor| is_external(tensor)) {
            let location = entry(tensor, "location")
                .ok_or_else(|| malformed(tensor, "is external, but names no file"))?;
            if files.contains_key(location) {
                continue;
            }
            // Links are followed: model caches are made of them, and a model file cannot plant one.
            if !Path::new(location)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(malformed(
                    tensor,
                    &format!("is in {location:?}, which is outside the model's folder"),
                ));
            }
            let folder = folder.ok_or_else(|| {
                ops::Error::Unsupported("external data for a model read from memory".into())
            })?;
            files.insert(location.to_owned(), Mapping::open(&folder.join(location))?);
        }
        Ok(Self { model, external: files })
    }

    fn external_bytes(&self, tensor: &proto::Tensor, needed: usize) -> Result<Bytes, Error> {
        let location = entry(tensor, "location").unwrap_or_default();
        let number = |key: &str, default: usize| {
            entry(tensor, key)
                .map_or(Ok(default), str::parse)
                .map_err(|_| malformed(tensor, &format!("has a bad {key}")))
        };
        let (start, len, file) =
            (number("offset", 0)?, number("length", needed)?, self.external[location].bytes());
        match start.checked_add(len) {
            Some(end) if end <= file.len() => Ok(file.slice(start..end)),
            _ => Err(malformed(
                tensor,
                &format!("takes {len} bytes from {start} on, but {location:?} has only {}", file.len()),
            )),
        }
    }
}

fn is_external(tensor: &proto::Tensor) -> bool {
    tensor.data_location == proto::Tensor::EXTERNAL
}

fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn malformed(tensor: &proto::Tensor, complaint: &str) -> Error {
    Error::Malformed(format!("tensor {:?} {complaint}", tensor.name))
}

pub(crate) fn value(tensor: &proto::Tensor, files: &Files) -> Result<Data, Error> {
    let named = |error: ops::Error| error.at(format!("tensor {:?}", tensor.name));
    let shape = tensor.dims.iter().map(|&len| usize::try_from(len)).collect::<Result<Shape, _>>();
    let shape = shape.map_err(|_| malformed(tensor, "has a negative length"))?;
    let ty = TensorType { dtype: ops::onnx_dtype(tensor.data_type.into()).map_err(named)?, shape };
    let data = if is_external(tensor) {
        Data::from_bytes(ty.clone(), files.external_bytes(tensor, ty.byte_len())?)
    } else if !tensor.raw_data.is_empty() {
        Data::from_bytes(ty, tensor.raw_data.clone())
    } else {
        listed_values(tensor, ty.dtype).and_then(|list| list.reinterpreted(ty))
    };
    let data = data.map_err(|error| named(error.into()))?;
    let file =
        entry(tensor, "location").and_then(|location| files.external.get(location)).or(files.model.as_ref());
    Ok(file.into_iter().fold(data, |data, file| file.adopt(data)))
}

/// The bytes of the elements that a tensor lists one by one.
fn listed_values(tensor: &proto::Tensor, dtype: DType) -> Result<Data, ir_core::Error> {
    fn narrowed<T: Copy + Into<i128>>(values: &[T], dtype: DType) -> Result<Data, ir_core::Error> {
        Scalar::collect(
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
