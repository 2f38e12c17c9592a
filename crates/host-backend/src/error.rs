//! Why a graph was not compiled or not run.

/// Why a graph was not compiled or not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pass refused the graph, or an op refused a value at run time.
    #[error(transparent)]
    Graph(#[from] transforms::Error),
    /// A kernel could not be planned, or memory could not be had.
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
    /// The buffers are too large to place.
    #[error("the arena cannot be laid out: {0}")]
    Packing(#[from] memplan::pack::PackError),
    /// The checker refused the plan, so it will not be run.
    #[error("the plan failed its check, which is a fault in popfit: {0}")]
    BadPlan(String),
    /// The memory given as the arena is too short, or not aligned.
    #[error(
        "the arena needs {needed} bytes that start at a multiple of 8, but has {given} that start at {address:#x}"
    )]
    BadArena {
        /// The bytes that the plan needs.
        needed: usize,
        /// The bytes that were given.
        given: usize,
        /// Where they start.
        address: usize,
    },
    /// There is no input of this number and this many bytes.
    #[error("there is no input {0} of {1} bytes")]
    BadInput(usize, usize),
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
