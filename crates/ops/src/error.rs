//! Why an op could not be built or evaluated.

use std::fmt;

use ir_core::TensorId;

/// Why an op could not be built or evaluated.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph refused an edit.
    #[error(transparent)]
    Graph(#[from] ir_core::Error),
    /// A region or a map was refused.
    #[error(transparent)]
    Region(Box<regions::Error>),
    /// The alias analysis refused a subgraph.
    #[error(transparent)]
    Alias(Box<aliases::Error>),
    /// Inputs or attributes break the op's rules, or a value met at run time does.
    #[error("{0}")]
    Invalid(String),
    /// The registry has no such op, or the op lacks this feature.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The op cannot take this where its length varies from run to run.
    #[error("{0} cannot vary from run to run")]
    Ranged(String),
    /// A value that decides a shape is not known until these graph inputs are.
    #[error("{what} decides a shape, but depends on data")]
    NotConstant {
        /// Which value it is.
        what: String,
        /// The graph inputs to bind. Empty if it depends on more than arithmetic, so that binding would not be right.
        inputs: Vec<TensorId>,
    },
    /// A length depends on data, nothing in the model bounds it, and no maximum length was given.
    #[error("{0} is a length that depends on data, and has no bound")]
    Unbounded(String),
    /// In a run, such a length is over the maximum.
    #[error("{0}")]
    TooLong(String),
    /// A random op is built in a graph that lacks the input [`RANDOM_KEY`](crate::RANDOM_KEY).
    #[error("a random op needs the input \"popfit.random_key\"")]
    NoRandomKey,
    /// Another error, with the node where it arose.
    #[error("{node}: {cause}")]
    #[non_exhaustive]
    At {
        /// The node, as people would know it.
        node: String,
        /// What went wrong there.
        cause: Box<Error>,
    },
}

impl From<ir_core::ShapeError> for Error {
    fn from(error: ir_core::ShapeError) -> Self {
        Self::Graph(error.into())
    }
}

impl From<regions::Error> for Error {
    fn from(error: regions::Error) -> Self {
        Self::Region(Box::new(error))
    }
}

impl From<aliases::Error> for Error {
    fn from(error: aliases::Error) -> Self {
        Self::Alias(Box::new(error))
    }
}

impl From<reference::Error> for Error {
    fn from(error: reference::Error) -> Self {
        match error {
            reference::Error::Unsupported(what) => Self::Unsupported(what),
            reference::Error::Ranged(what) => Self::Ranged(what),
            reference::Error::TooLong { .. } => Self::TooLong(error.to_string()),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl Error {
    /// Kept out of line, so that a check adds little code to its caller.
    #[cold]
    #[inline(never)]
    pub(crate) fn invalid(message: fmt::Arguments<'_>) -> Self {
        Self::Invalid(fmt::format(message))
    }

    /// The same error, naming where it arose.
    pub fn at(self, node: impl Into<String>) -> Self {
        Self::At { node: node.into(), cause: Box::new(self) }
    }

    /// What went wrong, apart from where.
    pub fn cause(&self) -> &Self {
        if let Self::At { cause, .. } = self { cause.cause() } else { self }
    }

    pub(crate) fn cause_mut(&mut self) -> &mut Self {
        if let Self::At { cause, .. } = self { cause.cause_mut() } else { self }
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::invalid(format_args!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::error::invalid!($($message)*)),
        }
    };
}

pub(crate) use {invalid, require};
