//! Why a graph was not compiled or run.

/// Why a graph was not compiled or run. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pass refused the graph.
    #[error(transparent)]
    Graph(#[from] transforms::Error),
    /// There is no kernel for this.
    #[error("{0} is not supported on a microcontroller")]
    Unsupported(String),
    /// The smallest arena that was found is over the budget.
    #[error("the budget of {budget} bytes cannot be met; the least is {least} bytes")]
    #[non_exhaustive]
    OverBudget {
        /// The bytes that were allowed.
        budget: usize,
        /// The smallest arena.
        least: usize,
    },
    /// The model is past a limit.
    #[error("the model is too large for a microcontroller: {0}")]
    TooLarge(String),
    /// An arena or the inputs do not suit the program.
    #[error("{0}")]
    BadOperand(String),
    /// A step refused a value.
    #[error("{0}: an index is out of range, or an integer is divided by zero")]
    BadValue(String),
    /// A fault in the compiler.
    #[error("the plan is wrong, which is a fault in popfit: {0}")]
    WrongPlan(String),
}

impl From<ops::Error> for Error {
    fn from(error: ops::Error) -> Self {
        Self::Graph(error.into())
    }
}

impl From<ir_core::Error> for Error {
    fn from(error: ir_core::Error) -> Self {
        Self::Graph(error.into())
    }
}

pub(crate) fn wrong_plan(cause: impl std::fmt::Display) -> Error {
    Error::WrongPlan(cause.to_string())
}
