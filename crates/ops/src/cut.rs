//! Tiling: an op restricted to a box of its output.

use std::ops::Range;

use ir_core::TensorType;
use reference::ReduceKind;
use regions::IndexBox;

use crate::{Op, ReductionAxes, Signature, TiledOp};

impl ReductionAxes {
    /// A reduction along these axes.
    pub fn new(axes: impl Into<Vec<usize>>, merge: ReduceKind) -> Self {
        Self { axes: axes.into(), merge }
    }

    pub(crate) fn summed(axes: impl Into<Vec<usize>>) -> Self {
        Self::new(axes, ReduceKind::Sum)
    }

    /// How many parts the reduction can be cut into: the length of its shortest axis.
    pub fn parts(&self, signature: &Signature<'_>) -> usize {
        self.lens(signature).min().unwrap_or(0)
    }

    /// The box of each input that some of those [parts](Self::parts) read.
    pub fn boxes(&self, signature: &Signature<'_>, taken: Range<usize>) -> Vec<IndexBox> {
        let parts = self.parts(signature).max(1);
        let box_of = |(ty, &axis): (&&TensorType, &usize)| match ty.shape.get(axis) {
            Some(len) => IndexBox::full(&ty.shape)
                .with_range(axis, taken.start * (len / parts)..taken.end * (len / parts)),
            None => IndexBox::full(&ty.shape),
        };
        signature.inputs().iter().zip(&self.axes).map(box_of).collect()
    }

    pub(crate) fn suits(&self, signature: &Signature<'_>) -> bool {
        let (inputs, parts) = (signature.inputs(), self.parts(signature));
        (self.axes.len(), signature.outputs().len()) == (inputs.len(), 1)
            && self.lens(signature).count() == inputs.iter().filter(|ty| !ty.shape.is_empty()).count().max(1)
            && self.lens(signature).all(|len| len.is_multiple_of(parts))
    }

    fn lens(&self, signature: &Signature<'_>) -> impl Iterator<Item = usize> {
        signature.inputs().iter().zip(&self.axes).filter_map(|(ty, &axis)| ty.shape.get(axis).copied())
    }
}

impl TiledOp {
    /// An op on these boxes of another's inputs.
    pub fn new(op: impl Into<Op>, inputs: Vec<IndexBox>) -> Self {
        Self { op: op.into(), inputs }
    }

    /// The types of its inputs, given the whole op's signature.
    pub fn input_types(&self, whole: &Signature<'_>) -> Vec<TensorType> {
        let boxes = whole.inputs().iter().zip(&self.inputs);
        boxes.map(|(ty, taken)| TensorType::new(ty.dtype, ty.shape.window(taken))).collect()
    }
}

/// The part of `run` that lies in `start..start + len`, relative to `start`.
pub(crate) fn within(run: &Range<usize>, start: usize, len: usize) -> Range<usize> {
    run.start.saturating_sub(start).min(len)..run.end.saturating_sub(start).min(len)
}

impl Op {
    /// The op that computes just this box of its one output, with the same values, and not in place.
    ///
    /// `None` if the box is empty or not in the output, or if the op cannot be cut there: a softmax
    /// across its axis, say.
    ///
    /// ```
    /// use ir_core::{DType, TensorType};
    /// use ops::{MatMul, Op, Signature};
    ///
    /// let [left, right] = [[8, 5], [5, 3]].map(|shape| TensorType::new(DType::F32, shape));
    /// let signature = Signature::infer(&MatMul, [&left, &right])?;
    /// let rows = Op::from(MatMul).cut(&signature, &[2..4, 0..3]).unwrap();
    /// assert_eq!(rows.inputs, [[2..4, 0..5], [0..5, 0..3]]);
    /// # Ok::<(), ops::Error>(())
    /// ```
    pub fn cut(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let [result] = signature.outputs() else { return None };
        let fits = |(range, &len): (&Range<usize>, &usize)| !range.is_empty() && range.end <= len;
        if window.len() != result.shape.len() || !window.iter().zip(result.shape.iter()).all(fits) {
            return None;
        }
        let unchanged = |inputs| TiledOp { op: self.clone().with_in_place(None), inputs };
        let shape = result.shape.window(window);
        if shape == result.shape {
            return Some(unchanged(signature.inputs().iter().map(|ty| IndexBox::full(&ty.shape)).collect()));
        }
        let tile =
            self.tile(signature, window).or_else(|| self.boxes_read(signature, window).map(unchanged))?;
        let types = tile.input_types(signature);
        let gives = Signature::infer(&*tile.op, &types).ok()?;
        (gives.outputs() == [TensorType::new(result.dtype, shape)]).then_some(tile)
    }

    fn boxes_read(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<Vec<IndexBox>> {
        let window = IndexBox::from(window);
        let box_of = |(input, ty): (usize, &&TensorType)| {
            window.preimage(&ty.shape, |axis| self.reads(signature, input, axis))
        };
        signature.inputs().iter().enumerate().map(box_of).collect()
    }
}
