//! A tensor's buffer and its strides there.

use ir_core::{Layout, TensorId};
use ops::Graph;

/// Where a tensor is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorLocation {
    /// The buffer, identified by a tensor that fills it exactly.
    pub buffer: TensorId,
    /// Where the elements are in that buffer.
    pub layout: Layout,
}

impl TensorLocation {
    /// A buffer of the tensor's own, which `layout` fills.
    pub(super) fn own(tensor: TensorId, layout: Layout) -> Self {
        Self { buffer: tensor, layout }
    }

    /// Another layout in the same buffer.
    pub(super) fn with(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer, layout }
    }

    /// The location of each part of a concatenation that is stored here.
    pub(super) fn parts(&self, graph: &Graph, parts: &[TensorId], axis: usize) -> Option<Vec<Self>> {
        let mut start = 0;
        let window = |&part: &TensorId| {
            let len = graph[part].shape()[axis];
            start += len;
            let layout = self.layout.sliced(axis, (start - len..start).into())?;
            layout.with_sizes(graph[part].shape()).map(|layout| self.with(layout))
        };
        parts.iter().map(window).collect()
    }
}
