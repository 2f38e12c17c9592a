//! A decoded ONNX model, before its shapes are fixed.

use std::fmt;
use std::path::Path;

use bytes::Bytes;
use ir_core::{DType, TensorType};
use prost::Message;
use rustc_hash::FxHashSet;

use crate::mapping::Mapping;
use crate::tensors::Files;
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
        Self {
            name: name.into(),
            dtype: ty.dtype,
            dims: Some(ty.shape.iter().copied().map(Dim::Fixed).collect()),
        }
    }

    fn new(info: &proto::ValueInfo) -> Result<Self, Error> {
        let refuse = |error: ops::Error| error.at(format!("input {:?}", info.name));
        let tensor = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let tensor =
            tensor.ok_or_else(|| refuse(ops::Error::Unsupported("anything but a dense tensor".into())))?;
        let dim = |dim: &proto::Dimension| match dim.value.map(usize::try_from) {
            Some(Ok(len)) => Dim::Fixed(len),
            _ if dim.param.is_empty() => Dim::Any,
            _ => Dim::Named(dim.param.clone()),
        };
        Ok(Self {
            name: info.name.clone(),
            dtype: ops::onnx_dtype(tensor.elem_type.into()).map_err(refuse)?,
            dims: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect()),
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

/// A decoded ONNX model.
pub struct Model {
    pub(crate) graph: proto::Graph,
    pub(crate) opsets: Vec<proto::OperatorSet>,
    pub(crate) files: Files,
    inputs: Vec<DeclaredInput>,
}

impl Model {
    /// Maps a file, and any files of weights that it names in its folder.
    ///
    /// They must not be changed or cut short while this, or anything made from it, is alive.
    /// Replacing or deleting them is safe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = Mapping::open(path)?;
        let model = Self::decode(file.bytes(), Some((path, file.clone())));
        // Decoding touched a little of the file around each weight, and the system maps much more than that.
        file.evict(file.as_ref());
        model
    }

    /// Reads a model from memory, without copying its weights. It can have no external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Self::decode(Bytes::from_owner(bytes), None)
    }

    fn decode(bytes: Bytes, file: Option<(&Path, Mapping)>) -> Result<Self, Error> {
        let (path, mapping) = file.unzip();
        let origin = path.map_or("the data".into(), |path| path.display().to_string());
        let decoded = proto::Model::decode(bytes.clone());
        let Ok(proto::Model { graph: Some(graph), opset_import: opsets }) = decoded else {
            return Err(Error::NotOnnx { origin, reason: diagnose(&bytes).into() });
        };
        if opsets.is_empty() {
            let reason = "it names no operator set, so it may be cut off".into();
            return Err(Error::NotOnnx { origin, reason });
        }
        if !graph.sparse_initializer.is_empty() {
            return Err(ops::Error::Unsupported("a sparse initializer".into()).into());
        }
        // Old files list their weights as inputs too.
        let weights: FxHashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        let inputs = graph.input.iter().filter(|input| !weights.contains(&input.name));
        let inputs = inputs.map(DeclaredInput::new).collect::<Result<_, _>>()?;
        Ok(Self { files: Files::map(&graph, mapping, path.and_then(Path::parent))?, graph, opsets, inputs })
    }

    /// The inputs that a caller gives.
    pub fn inputs(&self) -> &[DeclaredInput] {
        &self.inputs
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}

/// What bytes that are no model seem to be.
fn diagnose(bytes: &[u8]) -> &'static str {
    match bytes.trim_ascii_start() {
        [] => "it is empty",
        text if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; `git lfs pull` fetches the model"
        }
        [b'<', ..] => "it looks like a web page; download the raw file",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive, such as a PyTorch checkpoint or an .npz",
        _ => "it is cut off, damaged, or of another format",
    }
}
