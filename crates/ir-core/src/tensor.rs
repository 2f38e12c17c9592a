//! A tensor in a graph.

use std::collections::BTreeSet;

use tensor::{DType, Shape, TensorType};

use crate::{Data, OpId};

/// One input, or one output, of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    /// The op.
    pub op: OpId,
    /// The position among its inputs, or among its outputs.
    pub index: usize,
}

/// Where a tensor's value comes from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Source {
    /// The caller gives it.
    Input,
    /// It never changes, so passes may fold and merge it.
    Constant(Data),
    /// It starts with this value and training changes it, so no pass folds or merges it.
    Parameter(Data),
    /// An op produces it.
    Op(Port),
    /// Nothing yet: an op is still to be made its producer.
    Pending,
}

/// A tensor: its name, type, source and readers.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub(crate) name: String,
    pub(crate) ty: TensorType,
    pub(crate) source: Source,
    pub(crate) consumers: BTreeSet<Port>,
    /// Its positions among the graph's outputs.
    pub(crate) outputs: Vec<usize>,
}

impl Tensor {
    /// A label for people. It need not be unique.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Its shape.
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// Where its value comes from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The op that produces it, if one does.
    pub fn producer(&self) -> Option<OpId> {
        match self.source {
            Source::Op(port) => Some(port.op),
            _ => None,
        }
    }

    /// Its value, if it is a constant.
    pub fn constant(&self) -> Option<&Data> {
        match &self.source {
            Source::Constant(data) => Some(data),
            _ => None,
        }
    }

    /// Each op input that reads it, in id order.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = Port> + Clone + '_ {
        self.consumers.iter().copied()
    }

    /// Whether the graph returns it.
    pub fn is_output(&self) -> bool {
        !self.outputs.is_empty()
    }

    /// Whether it can go without any op or caller noticing.
    pub(crate) fn is_dead(&self) -> bool {
        matches!(self.source, Source::Constant(_) | Source::Pending) && !self.is_used()
    }

    /// Whether an op reads it or the graph returns it.
    pub fn is_used(&self) -> bool {
        self.is_output() || !self.consumers.is_empty()
    }
}
