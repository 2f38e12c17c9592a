//! A model's inputs, as it declares them.

use std::fmt;

use ir_core::{DType, TensorType};

use crate::{Error, proto};

/// The length of one axis of an input, as the model states it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Only this length will do.
    Fixed(usize),
    /// Any length, known by this name.
    Named(String),
    /// Any length.
    Any,
}

impl Dim {
    pub(crate) fn of_tensor(tensor: &proto::TensorType) -> Option<Vec<Self>> {
        let dim = |dim: &proto::Dimension| match dim.value.map(usize::try_from) {
            Some(Ok(len)) => Self::Fixed(len),
            _ if dim.param.is_empty() => Self::Any,
            _ => Self::Named(dim.param.clone()),
        };
        tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
            Self::Any => f.write_str("?"),
        }
    }
}

/// An input, as the model states it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeclaredInput {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its axes, if the model says even how many there are.
    pub dims: Option<Vec<Dim>>,
}

impl DeclaredInput {
    /// An input that leaves nothing open.
    pub fn fixed(name: &str, ty: &TensorType) -> Self {
        let dim = |own: ir_core::Extent| {
            if own.is_fixed() { Dim::Fixed(own.bound) } else { Dim::Named(own.size.to_string()) }
        };
        Self { name: name.into(), dtype: ty.dtype, dims: Some(ty.shape.extents().map(dim).collect()) }
    }

    pub(crate) fn new(info: &proto::ValueInfo) -> Result<Self, Error> {
        let refuse = |error: ops::Error| error.at(format!("input {:?}", info.name));
        let tensor = info.tensor_type();
        let tensor =
            tensor.ok_or_else(|| refuse(ops::Error::Unsupported("anything but a dense tensor".into())))?;
        Ok(Self {
            name: info.name.clone(),
            dtype: ops::onnx_dtype(tensor.elem_type.into()).map_err(refuse)?,
            dims: Dim::of_tensor(tensor),
        })
    }
}

impl fmt::Display for DeclaredInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims =
            self.dims.as_ref().map_or(vec!["..".into()], |dims| dims.iter().map(Dim::to_string).collect());
        write!(f, "{:?}: {}[{}]", self.name, self.dtype, dims.join(","))
    }
}
