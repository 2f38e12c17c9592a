//! The checked sizes and strides of an attention, which both methods and the gradient work from.

use core::ops::Range;

use crate::expression::CompiledEpilogue;
use crate::list::List;
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor};
use crate::simd::Simd;

pub(super) const QUERIES: usize = 1;
pub(super) const KEYS: usize = 2;
pub(super) const VALUES: usize = 3;
pub(super) const SCORES: usize = 4;

/// The loops of an attention.
pub(super) struct Shape {
    pub(super) batch: List<Axis>,
    /// These two hold the steps of the inputs of `scores` only.
    pub(super) queries: Axis,
    pub(super) keys: Axis,
    pub(super) depth: usize,
    pub(super) value_width: usize,
    /// By slot.
    pub(super) strides: [[isize; 2]; SCORES],
    pub(super) visible: Option<List<Range<usize>>>,
    pub(super) zero_hidden_rows: bool,
    pub(super) zero_nan_rows: bool,
    pub(super) scores: CompiledEpilogue,
}

impl Shape {
    /// Each result of a query whose weights have this sum, if that is not positive: it is zero if every key is
    /// hidden, and otherwise NaN.
    #[inline(always)]
    pub(super) fn without_weights<V: Simd>(&self, sum: V) -> V {
        let fill = |is_zero: bool| V::splat(if is_zero { 0.0 } else { f32::NAN });
        V::select(sum.eq(sum), fill(self.zero_hidden_rows), fill(self.zero_nan_rows))
    }

    pub(super) fn matrix(&self, head: &Cursor, slot: usize) -> Matrix {
        Matrix::new(head.floats(slot), self.strides[slot])
    }

    pub(super) fn visible(&self, query: usize) -> Range<usize> {
        self.visible.as_ref().map_or(0..self.keys.len, |visible| visible[query].clone())
    }
}
