//! The set of bytes that a value touches, whatever the order of its elements.

use core::ops::Range;

use crate::Fault;
use crate::equation::{Sum, Term};
use crate::layout::Layout;

/// The addresses `bounds.start + x`, for each `x` in `steps`. Never empty.
#[derive(Clone, Debug)]
pub(crate) struct Footprint {
    bounds: Range<i64>,
    steps: Sum,
    columns: Columns,
}

/// With memory seen as rows of `pitch` bytes, the columns within which a footprint stays. They may
/// wrap round. This tells windows of one buffer apart without an equation, and there can be thousands.
#[derive(Clone, Copy, Debug)]
struct Columns {
    pitch: i64,
    first: i64,
    count: i64,
}

impl Columns {
    fn new(start: i64, steps: &Sum) -> Self {
        let Term { stride: pitch, most } =
            steps.terms().last().copied().unwrap_or(Term { stride: 1, most: 0 });
        Self { pitch, first: start % pitch, count: steps.largest() - pitch * most + 1 }
    }

    fn avoid(self, other: Self) -> bool {
        let ahead = other.first - self.first + if other.first < self.first { self.pitch } else { 0 };
        self.pitch == other.pitch && self.count <= ahead && ahead + other.count <= self.pitch
    }
}

impl Footprint {
    pub(crate) fn of(layout: &Layout) -> Option<Self> {
        let bounds = layout.bounds()?;
        let within_element = Term { stride: 1, most: layout.element_size() - 1 };
        Some(Self::new(bounds, Sum::new(layout.terms().chain([within_element]))))
    }

    pub(crate) fn contiguous(bounds: Range<i64>) -> Option<Self> {
        let steps = Sum::new([Term { stride: 1, most: bounds.end - bounds.start - 1 }]);
        (!bounds.is_empty()).then(|| Self::new(bounds, steps))
    }

    fn new(bounds: Range<i64>, steps: Sum) -> Self {
        Self { columns: Columns::new(bounds.start, &steps), bounds, steps }
    }

    pub(crate) fn bounds(&self) -> Range<i64> {
        self.bounds.clone()
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        matches!(self.steps.terms(), [] | [Term { stride: 1, .. }])
    }

    /// A footprint is its own mirror image, so it is also `bounds.end - 1 - y` for each `y` in
    /// `steps`. Two of them meet where `start + x = other.end - 1 - y`.
    pub(crate) fn overlaps(&self, other: &Self) -> Result<bool, Fault> {
        let apart = self.bounds.end <= other.bounds.start || other.bounds.end <= self.bounds.start;
        if apart || self.columns.avoid(other.columns) {
            return Ok(false);
        }
        let both = Sum::new(self.steps.terms().iter().chain(other.steps.terms()).copied());
        both.contains(other.bounds.end - 1 - self.bounds.start)
    }
}
