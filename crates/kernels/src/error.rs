//! Why a kernel was not built or not run.

/// Why a kernel was not built or not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The spec is sound, but the kernel does not take this operand's strides. A copy would do.
    #[error("unsupported strides: {0}")]
    Strides(&'static str),
    /// The parts of the spec contradict each other.
    #[error("invalid kernel: {0}")]
    Invalid(String),
    /// An expression has more inputs or live values than the interpreter holds.
    #[error("the expression needs more than {limit} {what}")]
    #[non_exhaustive]
    ExpressionTooLarge {
        /// What there are too many of.
        what: &'static str,
        /// How many there may be.
        limit: usize,
    },
    /// A window of this size overlaps its padding in too many different ways to plan.
    #[error("a {0:?} window is too large for its padding")]
    WindowTooLarge([usize; 2]),
    /// A kernel was given the wrong number of inputs.
    #[error("the kernel takes {expected} inputs, not {given}")]
    #[non_exhaustive]
    InputCount {
        /// How many it takes.
        expected: usize,
        /// How many it got.
        given: usize,
    },
    /// A buffer ends before the last element of its view.
    #[error("{what} has {given} bytes but needs {needed}")]
    #[non_exhaustive]
    ShortBuffer {
        /// The buffer's role.
        what: &'static str,
        /// The least length that would do.
        needed: usize,
        /// Its length.
        given: usize,
    },
    /// An operand holds an index that its axis does not have.
    #[error("index {index} is out of range for an axis of length {len}")]
    #[non_exhaustive]
    IndexOutOfRange {
        /// The index.
        index: i64,
        /// The length of the axis.
        len: usize,
    },
    /// No SIMD level has this name.
    #[error("there is no SIMD level `{name}`; choose from {known}")]
    #[non_exhaustive]
    UnknownLevel {
        /// The name that was given.
        name: String,
        /// The names of all levels.
        known: String,
    },
    /// This processor lacks the SIMD level that a kernel was planned for.
    #[error("the SIMD level `{level}` is not available here; choose from {available}")]
    #[non_exhaustive]
    LevelUnavailable {
        /// The level's name.
        level: String,
        /// The names of the levels that this processor has.
        available: String,
    },
    /// The system refused to map memory.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
}

pub(crate) type Result<T> = core::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(alloc::format!($($message)+)));
        }
    };
}
use alloc::string::String;

pub(crate) use ensure;

pub(crate) fn require_strides(condition: bool, rule: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Strides(rule)) }
}

pub(crate) fn require_bytes(what: &'static str, given: usize, needed: usize) -> Result<()> {
    if given >= needed { Ok(()) } else { Err(Error::ShortBuffer { what, needed, given }) }
}
