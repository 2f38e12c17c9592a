//! Why a model was not loaded, compiled or run.

/// Why a model was not loaded, compiled or run. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not a model that can be imported with these options.
    #[error(transparent)]
    Import(#[from] onnx_io::Error),
    /// Compiling was refused.
    #[error(transparent)]
    Backend(#[from] host_backend::Error),
    /// A run was refused, or a step refused a value.
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    /// Compiling for an IPU, or simulating one, was refused.
    #[error(transparent)]
    Ipu(#[from] ipu_backend::Error),
    /// Training, or saving its results, was refused.
    #[error(transparent)]
    Train(#[from] crate::TrainError),
    /// This is not to be had on an IPU.
    #[error("{0} is only for the host, not for an IPU")]
    HostOnly(&'static str),
    /// The model has no input or output of this name.
    #[error("the model has no {kind} {name:?}; it has {known:?}")]
    #[non_exhaustive]
    NoSuchTensor {
        /// `input` or `output`.
        kind: &'static str,
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// An input or output was used with the wrong element type, length or shape.
    #[error("{name:?} is {ty}, not {given}")]
    #[non_exhaustive]
    WrongType {
        /// Its name.
        name: String,
        /// Its type.
        ty: ir_core::TensorType,
        /// What it was taken for.
        given: String,
    },
    /// The model needs more than [`Options::memory_limit`](crate::Options::memory_limit) allows.
    #[error("{what} needs {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    OverLimit {
        /// A tensor, or the whole.
        what: String,
        /// What it needs.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// An input has no value: it was never set, or the last run used it up.
    #[error("input {0:?} has no value; a run uses up its inputs, so set each one before every run")]
    InputNotSet(String),
    /// An input decides a shape, so the value that it was compiled with is the only one that it can have.
    #[error("input {0:?} decides a shape, and was compiled in; compile again to change it")]
    InputBound(String),
    /// An input decides a shape, so it cannot change from run to run.
    #[error(
        "input {0:?} decides a shape, so it cannot be a state; index with Gather or a scatter instead of Slice"
    )]
    StateBound(String),
    /// An instance cannot go over to a compiled model whose states have other names, types or order.
    #[error("the two compiled models do not have the same states")]
    OtherStates,
    /// Outputs were read before a run, or after an input was written over them.
    #[error("there are no outputs: they last from the end of a run until an input is next written")]
    NoOutputs,
}

impl Error {
    /// If a budget could not be met, the least that can: for the arena, or for a tile of an IPU.
    pub fn least_budget(&self) -> Option<usize> {
        match self {
            Self::Backend(host_backend::Error::Graph(transforms::Error::OverBudget { least, .. }))
            | Self::Ipu(ipu_backend::Error::OverBudget { least, .. }) => Some(*least),
            _ => None,
        }
    }
}

macro_rules! through_backend {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Backend(error.into())
            }
        }
    )*};
}

through_backend!(
    ir_core::Error,
    ir_core::ShapeError,
    kernels::Error,
    ops::Error,
    ops::ReferenceError,
    transforms::Error
);
