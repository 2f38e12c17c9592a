//! Why a program was not loaded or not run.

use alloc::string::String;

/// Why a program was not loaded or not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program contradicts itself or its weights, or would compute a wrong value.
    #[error("the program failed its check: {0}")]
    BadProgram(String),
    /// A saved program is damaged, or is not one.
    #[error("cannot load {file}: {cause}")]
    #[non_exhaustive]
    BadFile {
        /// Its path, or what else it is called.
        file: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A file could not be read or written, or was changed while it was in use.
    #[error("{0}")]
    Io(String),
    /// This processor lacks the program's instruction set, or a kernel refused its buffers.
    #[error(transparent)]
    Kernel(#[from] kernels::Error),
    /// A step refused a value, such as an index that is out of range.
    #[error("{step}: {cause}")]
    #[non_exhaustive]
    Step {
        /// The step's label.
        step: String,
        /// What it refused.
        cause: String,
        /// Whether that is a length which the run has found, as opposed to an element.
        is_length: bool,
    },
    /// An input's shape is outside its range, or the model cannot take these shapes together. No step has run.
    #[error("{0}")]
    BadShape(String),
    /// An output that is also an input lies as that does, with gaps where its axes are shorter than their bounds.
    #[error("output {0:?} has gaps between its rows where it lies, so it can only be copied")]
    Gaps(String),
    /// A length that depends on data is over the limit that it was compiled with.
    #[error("{0}")]
    TooLong(String),
    /// The memory given as the arena is too short, or not aligned.
    #[error(
        "the arena needs {needed} bytes that start at a multiple of 8, but has {given} that start at {address:#x}"
    )]
    BadArena {
        /// The bytes that the program needs.
        needed: usize,
        /// The bytes that were given.
        given: usize,
        /// Where they start.
        address: usize,
    },
    /// There is no input of this number and this many bytes.
    #[error("there is no input {0} of {1} bytes")]
    BadInput(usize, usize),
    /// There is no output of this number, or of the size that was given.
    #[error("there is no output {0}")]
    BadOutput(usize),
}

/// Returns [`Error::BadProgram`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::bad_program!($($message)+));
        }
    };
}

macro_rules! bad_program {
    ($($message:tt)+) => { $crate::Error::BadProgram(alloc::format!($($message)+)) };
}
pub(crate) use {bad_program, ensure};

#[cfg(feature = "file")]
impl From<mapping::Error> for Error {
    fn from(error: mapping::Error) -> Self {
        Self::Io(alloc::string::ToString::to_string(&error))
    }
}
