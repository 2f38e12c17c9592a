//! Cutting ops along the batch. Dividing a batch to fit a budget and making micro-batches for a pipeline both use it.

use ir_core::TensorId;
use ops::{Builder, Op, Signature, TiledOp, View};
use regions::IndexBox;

/// A batch of examples, cut into parts whose sizes differ by at most one.
#[derive(Clone, Copy)]
pub(crate) struct BatchSplit {
    pub(crate) examples: usize,
    pub(crate) parts: usize,
}

impl BatchSplit {
    /// Whether an axis of this length can hold the batch, with equally many indices for each example.
    pub(crate) fn divides(self, len: usize) -> bool {
        len.is_multiple_of(self.examples)
    }

    /// A part's indices on an axis that holds the batch.
    pub(crate) fn range(self, len: usize, part: usize) -> std::ops::Range<usize> {
        let (each, examples) = (len / self.examples, regions::even_part(self.examples, self.parts, part));
        examples.start * each..examples.end * each
    }

    /// A part's box of a tensor that holds the batch on this axis.
    pub(crate) fn window(self, shape: &[usize], axis: usize, part: usize) -> IndexBox {
        IndexBox::full(shape).with_range(axis, self.range(shape[axis], part))
    }

    /// The op's tile for each part, if its result holds the batch on this axis and `accept` agrees to every tile.
    pub(crate) fn tiles(
        self,
        op: &Op,
        signature: &Signature<'_>,
        axis: usize,
        accept: &dyn Fn(&TiledOp, usize) -> bool,
    ) -> Option<Vec<TiledOp>> {
        let shape = Some(&signature.outputs().first()?.shape).filter(|shape| self.divides(shape[axis]))?;
        let tile =
            |part| op.cut(signature, &self.window(shape, axis, part)).filter(|tile| accept(tile, part));
        (0..self.parts).map(tile).collect()
    }
}

/// The operands of a tile: for each input, a box of a tensor.
pub(crate) fn slice_operands(
    builder: &mut Builder<'_>,
    boxes: impl Iterator<Item = (TensorId, IndexBox)>,
) -> Result<Vec<TensorId>, ops::Error> {
    boxes.map(|(tensor, read)| builder.apply(View::window(&read), &[tensor])).collect()
}
