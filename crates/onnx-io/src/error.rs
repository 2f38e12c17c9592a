//! Why a model could not be read.

use std::io;
use std::path::PathBuf;

/// Why a model could not be read or imported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model, or a file of its weights, could not be opened.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The bytes are not an ONNX model.
    #[error("{origin} is not an ONNX model: {reason}")]
    #[non_exhaustive]
    NotOnnx {
        /// The file, or other source.
        origin: String,
        /// What they are instead.
        reason: String,
    },
    /// The model breaks ONNX's rules.
    #[error("the model is malformed: {0}")]
    Malformed(String),
    /// The model is past one of the limits on its size.
    #[error("the model has over {limit} {what}, which is the limit")]
    #[non_exhaustive]
    TooLarge {
        /// What it has too many of.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },
    /// The model uses ops that the registry lacks. Each is listed once.
    #[error("the model uses ops that are not supported: {}{}", list(.0), way_round(.0))]
    MissingOps(Vec<ops::OpName>),
    /// Inputs have dimensions with no size.
    #[error("the model needs sizes for {}", list(.0))]
    Unbound(Vec<String>),
    /// A shape, value or size was given that does not suit the model.
    #[error("{0}")]
    BadBinding(String),
    /// Small inputs decide a shape, so their values are needed before the first run.
    #[error("{node} takes a shape from the input {}, whose value is needed to compile", list(inputs))]
    #[non_exhaustive]
    NeedsValues {
        /// The node.
        node: String,
        /// The inputs' names.
        inputs: Vec<String>,
    },
    /// A node or a tensor was refused.
    #[error(transparent)]
    Op(#[from] ops::Error),
    /// A file was written to or cut short after it was opened, so what was read from it cannot be trusted.
    #[error("{} was changed while it was in use", path.display())]
    #[non_exhaustive]
    Changed {
        /// The file.
        path: PathBuf,
    },
}

impl From<mapping::Error> for Error {
    fn from(error: mapping::Error) -> Self {
        match error {
            mapping::Error::Io { path, cause } => Self::Io { path, cause },
            mapping::Error::Changed { path } => Self::Changed { path },
        }
    }
}

impl From<ir_core::ShapeError> for Error {
    fn from(error: ir_core::ShapeError) -> Self {
        ir_core::Error::from(error).into()
    }
}

impl From<ir_core::Error> for Error {
    fn from(error: ir_core::Error) -> Self {
        Self::Op(error.into())
    }
}

fn way_round(missing: &[ops::OpName]) -> &'static str {
    if missing.iter().any(|op| op.domain().starts_with("com.microsoft")) {
        "; ONNX Runtime's tools add such ops, so use the model from before they ran"
    } else {
        ""
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
