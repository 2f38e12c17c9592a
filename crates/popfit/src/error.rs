//! Why a model was not loaded, compiled or run.

use std::io;
use std::path::{Path, PathBuf};

use crate::train::error::TrainError;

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
    /// Compiling for a microcontroller, or running such a program, was refused.
    #[error(transparent)]
    Mcu(#[from] mcu_backend::Error),
    /// Training, or saving its results, was refused.
    #[error(transparent)]
    Train(#[from] TrainError),
    /// This is not to be had on another target.
    #[error("{0} is only for the host, not for an IPU or a microcontroller")]
    HostOnly(&'static str),
    /// The model has no input or output of this name.
    #[error("the model has no {kind} {name:?}; it has {known:?}")]
    #[non_exhaustive]
    NoSuchTensor {
        /// `input`, `output` or `entry point`.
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
    /// Something that must be held whole needs more than [`Options::memory_limit`](crate::Options::memory_limit) allows.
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
    /// No plan is within the [limit](crate::Options::memory_limit), or a saved program's plan is not.
    #[error("the limit of {limit} bytes cannot be met; the least is {} bytes ({least}){}", least.total(), if *is_saved { ", for this program as it was compiled" } else { "" })]
    #[non_exhaustive]
    DoesNotFit {
        /// The limit.
        limit: usize,
        /// The smallest plan. Any limit from its total up is met.
        least: crate::MemoryUse,
        /// Whether that is a saved program's plan, and the model might have a smaller one.
        is_saved: bool,
    },
    /// The process had more resident than [its limit](crate::Options::count_process) before the model was ready.
    #[error("preparing the model took {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    PreparingOverLimit {
        /// Its peak.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// Under a limit the packed weights go to a temporary file, and none could be written.
    #[error("the weights need a temporary file: {0}")]
    NoSpill(io::Error),
    /// A caller's code gave up on the work.
    #[error("it was cancelled")]
    Cancelled,
    /// This takes the model itself, not a program that was saved from it.
    #[error("a saved program is compiled already, so it cannot be {0}; use the model that it was made from")]
    NeedsModel(String),
    /// A saved program is for an instruction set that this processor lacks.
    #[error("the program was compiled for {level}, which this processor lacks")]
    #[non_exhaustive]
    OtherProcessor {
        /// Its file, if it has one.
        path: Option<PathBuf>,
        /// Its instruction set.
        level: kernels::Level,
    },
    /// An input has no value: it was never set, or the last run has reused its memory.
    #[error(
        "input {0:?} has no value; a run reuses the memory of its inputs, so set each one before every run"
    )]
    InputNotSet(String),
    /// An input's shape varies, and does not follow from what was given.
    #[error("input {0:?} has lengths that vary, so give its shape with its elements")]
    NeedsShape(String),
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
    /// Some inputs were given values, but not these.
    #[error("no value was given for {}", .0.join(", "))]
    InputsMissing(Vec<String>),
    /// A value, a size or a file of arrays is not what it should be.
    #[error("{0}")]
    BadValue(String),
    /// An array in a file is larger than the limit that was given for it.
    #[error("{0}")]
    ArrayOverLimit(String),
    /// A language model's folder lacks a file, or has one that is not what it should be.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    BadModelFile {
        /// The file or the folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A text is longer than a language model was compiled for.
    #[error("the context of {context} tokens is full, and the text needs {needed}")]
    #[non_exhaustive]
    ContextFull {
        /// The tokens that there is room for.
        context: usize,
        /// The room that would have done.
        needed: usize,
    },
    /// A file could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What was in the way.
        cause: io::Error,
    },
    /// A file to write is also one that is being read.
    #[error("writing to {} would replace what is being read; choose another file", .0.display())]
    WouldReplace(PathBuf),
    /// Two results were to go to one file.
    #[error("{} is named twice; choose another file", .0.display())]
    NamedTwice(PathBuf),
    /// Another error, with a note on where it arose or on what was saved despite it.
    #[error("{before}{cause}{after}")]
    #[non_exhaustive]
    WithContext {
        /// What the message starts with.
        before: String,
        /// The error itself.
        cause: Box<Error>,
        /// What the message ends with.
        after: String,
    },
}

impl Error {
    /// The error itself, without any [context](Self::WithContext).
    pub fn root_cause(&self) -> &Self {
        if let Self::WithContext { cause, .. } = self { cause.root_cause() } else { self }
    }

    pub(crate) fn with_context(self, before: impl Into<String>, after: impl Into<String>) -> Self {
        Self::WithContext { before: before.into(), cause: self.into(), after: after.into() }
    }

    /// A file that changed while it was copied into this one is reported as itself.
    pub(crate) fn cannot_write(path: &Path, cause: io::Error) -> Self {
        cause
            .downcast::<mapping::Error>()
            .map_or_else(|cause| Self::Write { path: path.into(), cause }, Self::from)
    }

    /// If a budget could not be met, the least that can: for the arena, or for a tile of an IPU.
    pub fn least_budget(&self) -> Option<usize> {
        match self {
            Self::Backend(host_backend::Error::Graph(transforms::Error::OverBudget { least, .. }))
            | Self::Mcu(mcu_backend::Error::OverBudget { least, .. })
            | Self::Ipu(ipu_backend::Error::OverBudget { least, .. }) => Some(*least),
            _ => None,
        }
    }
}

impl From<mapping::Error> for Error {
    fn from(error: mapping::Error) -> Self {
        Self::Import(error.into())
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

/// The position of a name among some, or an error that lists them.
pub(crate) fn find<'a>(
    kind: &'static str,
    name: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, Error> {
    let missing =
        || Error::NoSuchTensor { kind, name: name.into(), known: names.clone().map(String::from).collect() };
    names.clone().position(|own| own == name).ok_or_else(missing)
}

impl From<mpi::Error> for Error {
    fn from(error: mpi::Error) -> Self {
        Self::Train(error.into())
    }
}
