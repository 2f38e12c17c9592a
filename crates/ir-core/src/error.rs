//! Why a value, a graph or an edit was refused.

use tensor::TensorType;

use crate::{GraphId, OpId, TensorId};

/// Why a value, a graph or an edit was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The op was removed, or belongs to another graph.
    #[error("{0} is not in this graph")]
    NoSuchOp(OpId),
    /// The tensor was removed, or belongs to another graph.
    #[error("{0} is not in this graph")]
    NoSuchTensor(TensorId),
    /// The graph is not in this IR.
    #[error("there is no graph {0}")]
    NoSuchGraph(GraphId),
    /// The op has fewer inputs than the index supposes.
    #[error("{0} has no input {1}")]
    NoSuchInput(OpId, usize),
    /// The graph has no output of this name.
    #[error("there is no output named {0:?}")]
    NoSuchOutput(String),
    /// The graph already has an output of this name.
    #[error("there are two outputs named {0:?}")]
    DuplicateOutput(String),
    /// The edit would make each of these ops feed the next, and the last the first.
    #[error("the ops {0:?} would form a cycle")]
    Cycle(Vec<OpId>),
    /// The graph calls itself, directly or through others.
    #[error("graph {0} calls itself")]
    Recursion(GraphId),
    /// A tensor or value of the first type was given where the second is needed.
    #[error("{0} cannot stand in for {1}")]
    TypeMismatch(Box<TensorType>, Box<TensorType>),
    /// The tensor of this name is still read, or is an output.
    #[error("tensor {0:?} is still in use")]
    InUse(String),
    /// The tensor of this name already has a source.
    #[error("tensor {0:?} already has a value")]
    AlreadyDefined(String),
    /// The tensor of this name is used, but nothing gives it a value.
    #[error("tensor {0:?} is used but has no value")]
    Undefined(String),
    /// A tensor type or a permutation is invalid.
    #[error(transparent)]
    Shape(#[from] tensor::Error),
    /// The system refused the memory for a value.
    #[error("there is not enough memory for {ty}, which takes {bytes} bytes", ty = .0, bytes = .0.byte_len())]
    OutOfMemory(TensorType),
    /// A value of this type was given this many bytes.
    #[error("{ty} takes {needed} bytes, but there are {1}", ty = .0, needed = .0.byte_len())]
    WrongLength(TensorType, usize),
    /// A priority that is NaN orders nothing.
    #[error("the priority of {0} is not a number")]
    BadPriority(OpId),
}
