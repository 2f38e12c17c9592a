//! Why a pass or a builder call failed.

/// Why a pass or a builder call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op or an edit was refused.
    #[error(transparent)]
    Op(#[from] ops::Error),
    /// The ops have no legal order.
    #[error(transparent)]
    Order(Box<topocons::Error>),
    /// The target cannot run this node even with the layouts that it asked for, or those do not suit it.
    #[error("the target cannot run {0}")]
    Unrunnable(String),
    /// An output cannot be kept in an input's memory.
    #[error("output {output:?} cannot be kept as a state in {input:?}: {why}")]
    #[non_exhaustive]
    BadState {
        /// The output's name.
        output: String,
        /// The input's name.
        input: String,
        /// What is in the way.
        why: String,
    },
    /// No plan was found that is small enough.
    #[error(
        "no plan fits the budget of {budget} bytes; the least found is {least}, and what is alive at its peak is {}",
        listed(obstacles)
    )]
    #[non_exhaustive]
    OverBudget {
        /// The bytes that were allowed.
        budget: usize,
        /// The bytes of the smallest plan.
        least: usize,
        /// The largest tensors at its peak, with their bytes.
        obstacles: Vec<(String, usize)>,
    },
    /// The devices, stages or phases of some nodes contradict each other or the machine.
    #[error("{0}")]
    Placement(String),
    /// The graph cannot be run as micro-batches.
    #[error("the model cannot be cut into {count} micro-batches: {why}")]
    #[non_exhaustive]
    MicroBatch {
        /// How many were asked for.
        count: usize,
        /// What is in the way.
        why: String,
    },
    /// The model, its loss and its optimiser do not go together.
    #[error("cannot train: {0}")]
    Training(String),
    /// The loss does not suit the model's first output, or the labels.
    #[error("cannot train: {0}")]
    Loss(String),
    /// The labels would suit classes along more than one axis of the logits.
    #[error(
        "cannot train: the classes of the first output, {output:?}, may lie along either of the axes {axes:?}; \
         name the class axis"
    )]
    #[non_exhaustive]
    ClassAxis {
        /// The output's name.
        output: String,
        /// The axes.
        axes: Vec<usize>,
    },
    /// Another tensor has this name.
    #[error("the name {0:?} is taken")]
    NameTaken(String),
    /// Inlining calls would make more ops than the limit.
    #[error("inlining its calls would give the model over {0} ops")]
    TooManyOps(usize),
}

fn listed(obstacles: &[(String, usize)]) -> String {
    obstacles.iter().map(|(name, bytes)| format!("{name} ({bytes} bytes)")).collect::<Vec<_>>().join(", ")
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
        Self::Op(error.into())
    }
}

impl From<aliases::Error> for Error {
    fn from(error: aliases::Error) -> Self {
        Self::Op(error.into())
    }
}

impl From<topocons::Error> for Error {
    fn from(error: topocons::Error) -> Self {
        Self::Order(Box::new(error))
    }
}
