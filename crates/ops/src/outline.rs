//! Which ops can be outlined into one function.

use ir_core::{OpId, TensorType};

use crate::{Error, Graph, Op};

/// Equal for two ops if one outlined function could serve both: they have the same attributes, in-place
/// decision, input and output types, and device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutlineKey {
    op: Op,
    types: Vec<TensorType>,
    device: Option<u32>,
}

impl OutlineKey {
    /// The key of an op in a graph.
    pub fn of(graph: &Graph, op: OpId) -> Result<Self, Error> {
        let node = graph.node(op)?;
        let types = node.inputs().iter().chain(node.outputs()).map(|&tensor| graph[tensor].ty().clone());
        Ok(Self { op: node.op().clone(), types: types.collect(), device: node.placement().virtual_graph })
    }
}
