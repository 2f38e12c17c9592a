//! The set of bytes that a value touches, whatever the order of its elements.

use std::ops::Range;

use super::Fault;
use super::equation::{Sum, Term};
use super::layout::Layout;

/// The addresses `bounds.start + x`, for each `x` in `steps`. Never empty.
#[derive(Clone, Debug)]
pub(super) struct Footprint {
    bounds: Range<i64>,
    steps: Sum,
}

impl Footprint {
    pub(super) fn of(layout: &Layout) -> Option<Self> {
        let bounds = layout.bounds()?;
        let within_element = Term { stride: 1, most: layout.element_size() - 1 };
        Some(Self { bounds, steps: Sum::new(layout.terms().chain([within_element])) })
    }

    pub(super) fn contiguous(bounds: Range<i64>) -> Option<Self> {
        let steps = Sum::new([Term { stride: 1, most: bounds.end - bounds.start - 1 }]);
        (!bounds.is_empty()).then_some(Self { bounds, steps })
    }

    pub(super) fn bounds(&self) -> Range<i64> {
        self.bounds.clone()
    }

    pub(super) fn is_contiguous(&self) -> bool {
        matches!(self.steps.terms(), [] | [Term { stride: 1, .. }])
    }

    /// A footprint is its own mirror image, so it is also `bounds.end - 1 - y` for each `y` in
    /// `steps`. Two of them meet where `start + x = other.end - 1 - y`.
    pub(super) fn overlaps(&self, other: &Self) -> Result<bool, Fault> {
        if self.bounds.end <= other.bounds.start || other.bounds.end <= self.bounds.start {
            return Ok(false);
        }
        let both = Sum::new(self.steps.terms().iter().chain(other.steps.terms()).copied());
        both.contains(other.bounds.end - 1 - self.bounds.start)
    }
}
