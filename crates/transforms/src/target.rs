//! What the passes need to know of a back end.

use ir_core::{Layout, OpId};
use ops::Graph;

/// Where the operands of one op lie, each in its own buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layouts {
    /// One for each input. That of a [`Weight`](crate::Weight) means nothing: the target lays weights out itself.
    pub inputs: Vec<Layout>,
    /// One for each output.
    pub outputs: Vec<Layout>,
    /// The input that the first output is written over.
    pub overwritten: Option<usize>,
}

impl Layouts {
    /// Whether each operand of an op has one layout, of its shape and with no gaps.
    pub(crate) fn fill_operands_of(&self, graph: &Graph, op: OpId) -> bool {
        let fills = |(layout, &tensor): (&Layout, &ir_core::TensorId)| {
            Layout::ordered(graph[tensor].shape(), &layout.axis_order()).as_ref() == Some(layout)
        };
        let sides = [(&self.inputs, graph[op].inputs()), (&self.outputs, graph[op].outputs())];
        sides.iter().all(|(layouts, tensors)| {
            layouts.len() == tensors.len() && layouts.iter().zip(*tensors).all(fills)
        })
    }

    /// These layouts, with nothing overwritten.
    pub fn new(inputs: Vec<Layout>, outputs: Vec<Layout>) -> Self {
        Self { inputs, outputs, overwritten: None }
    }

    /// Every operand of an op in row-major order, and none overwritten.
    pub fn dense(graph: &Graph, op: OpId) -> Result<Self, ir_core::Error> {
        let node = graph.node(op)?;
        let dense = |tensors: &[_]| {
            tensors.iter().map(|&tensor: &ir_core::TensorId| Layout::dense(graph[tensor].shape())).collect()
        };
        Ok(Self::new(dense(node.inputs()), dense(node.outputs())))
    }
}

/// A back end, as the passes see it. It is asked only about ops that compute or copy, never about views.
///
/// It must be able to run a [`View::Copy`](ops::View::Copy) between any two layouts: that is how it gets those that it needs.
pub trait Target {
    /// The layouts that an op runs best with, given those that its inputs have so far.
    ///
    /// Each must have no gaps and start at zero, and the op must be able to run with them.
    fn preferred_layouts(
        &self,
        graph: &Graph,
        op: OpId,
        inputs: &[Layout],
    ) -> Result<Layouts, ir_core::Error> {
        let _ = inputs;
        Layouts::dense(graph, op)
    }

    /// The scratch that an op needs with these layouts, or `None` if it cannot run with them.
    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize>;
}
