//! Why a graph was not compiled.

/// Why a graph was not compiled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pass refused the graph.
    #[error(transparent)]
    Graph(#[from] transforms::Error),
    /// A kernel could not be planned, this processor lacks the instruction set, or memory could not be had.
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
    /// The buffers are too large to place.
    #[error("the arena cannot be laid out: {0}")]
    Packing(#[from] memplan::pack::PackError),
    /// No plan is within the [memory limit](crate::Options::memory_limit). This is the smallest, and any limit from its
    /// total up is met.
    #[error("the model needs at least {} bytes", .0.total())]
    OverLimit(crate::Footprint),
    /// The weights could not be written.
    #[error(transparent)]
    Write(std::io::Error),
    /// The plan is inconsistent, or its program failed the check, so it will not be run.
    #[error("the plan failed its check, which is a fault in popfit: {0}")]
    BadPlan(String),
}

impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        match error {
            runtime::Error::Kernel(error) => Self::Kernel(error),
            runtime::Error::BadProgram(fault) => Self::BadPlan(fault),
            other => Self::BadPlan(other.to_string()),
        }
    }
}

impl From<ops::Error> for Error {
    fn from(error: ops::Error) -> Self {
        Self::Graph(error.into())
    }
}

impl From<ir_core::ShapeError> for Error {
    fn from(error: ir_core::ShapeError) -> Self {
        ir_core::Error::from(error).into()
    }
}

impl From<ops::ReferenceError> for Error {
    fn from(error: ops::ReferenceError) -> Self {
        ops::Error::from(error).into()
    }
}

impl From<ir_core::Error> for Error {
    fn from(error: ir_core::Error) -> Self {
        Self::Graph(error.into())
    }
}
