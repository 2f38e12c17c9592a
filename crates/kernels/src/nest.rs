//! Loops that step through all of a kernel's operands together.

use core::ops::Range;

use crate::View;
use crate::list::List;

/// The most operands of a kernel. The output has slot 0, and input `i` has slot `i + 1`.
pub(crate) const SLOTS: usize = 12;
pub(crate) const OUTPUT: usize = 0;
/// The slot of the weights, in kernels that have any.
pub(crate) const WEIGHTS: usize = 2;

/// One axis of a loop nest, and how far each operand moves along it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    /// In bytes, by slot.
    pub(crate) steps: [isize; SLOTS],
}

impl Axis {
    pub(crate) const ONCE: Self = Self { len: 1, steps: [0; SLOTS] };

    /// The axes of `dims`, given for each slot a view of that shape, or none if it does not move.
    pub(crate) fn of<'a>(dims: &[usize], views: impl IntoIterator<Item = Option<&'a View>>) -> List<Self> {
        let mut axes: List<_> = dims.iter().map(|&len| Self { len, ..Self::ONCE }).collect();
        for (slot, view) in views.into_iter().enumerate() {
            let Some(view) = view else { continue };
            for (axis, stride) in axes.iter_mut().zip(&view.strides) {
                axis.steps[slot] = stride * view.element.size() as isize;
            }
        }
        axes
    }

    /// This axis and the one inside it as a single axis, if every operand allows.
    pub(crate) fn joined(&self, inner: &Self) -> Option<Self> {
        if inner.len == 1 {
            return Some(*self);
        }
        let follows =
            |slot: usize| inner.steps[slot].checked_mul(inner.len as isize) == Some(self.steps[slot]);
        (self.len == 1 || (0..SLOTS).all(follows)).then_some(Self { len: self.len * inner.len, ..*inner })
    }

    /// The step of an operand of floats, in elements.
    #[inline(always)]
    pub(crate) fn stride(&self, slot: usize) -> isize {
        self.steps[slot] >> 2
    }
}

/// Drops axes of length one and joins neighbours where every operand allows.
pub(crate) fn simplified(axes: impl IntoIterator<Item = Axis>) -> List<Axis> {
    let mut kept: List<Axis> = List::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match kept.last_mut().and_then(|outer| Some((outer.joined(&axis)?, outer))) {
            Some((joined, outer)) => *outer = joined,
            None => kept.push(axis),
        }
    }
    kept
}

/// Simplifies axes whose order is free, so that the operand in `slot` is walked in memory order.
pub(crate) fn in_memory_order(mut axes: List<Axis>, slot: usize) -> List<Axis> {
    axes.sort_by_key(|axis| core::cmp::Reverse(axis.steps[slot].unsigned_abs()));
    simplified(axes)
}

pub(crate) fn volume(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// A position in every operand.
#[derive(Clone, Copy)]
pub(crate) struct Cursor(pub(crate) [*mut u8; SLOTS]);

// SAFETY: a cursor is only addresses; whoever follows them answers for that.
unsafe impl Sync for Cursor {}

impl Cursor {
    #[inline(always)]
    pub(crate) fn along(mut self, axis: &Axis, count: usize) -> Self {
        for (pointer, step) in self.0.iter_mut().zip(axis.steps) {
            *pointer = pointer.wrapping_offset(step * count as isize);
        }
        self
    }

    /// Moves to the `index`th position of a loop nest.
    pub(crate) fn within(mut self, axes: &[Axis], mut index: usize) -> Self {
        for axis in axes.iter().rev() {
            self = self.along(axis, index % axis.len);
            index /= axis.len;
        }
        self
    }

    #[inline(always)]
    pub(crate) fn floats(&self, slot: usize) -> *mut f32 {
        self.0[slot].cast()
    }
}

/// A length cut into nearly equal parts, at multiples of a unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Partition {
    len: usize,
    unit: usize,
    pub(crate) parts: usize,
}

impl Partition {
    /// Into `parts` parts, or as many as there are units.
    pub(crate) fn new(len: usize, unit: usize, parts: usize) -> Self {
        Self { len, unit, parts: parts.max(1).min(len.div_ceil(unit)) }
    }

    /// Into parts no longer than `most`, or one unit.
    pub(crate) fn at_most(len: usize, unit: usize, most: usize) -> Self {
        Self::new(len, unit, len.div_ceil(unit).div_ceil((most / unit).max(1)))
    }

    pub(crate) fn with_unit(self, unit: usize) -> Self {
        Self::new(self.len, unit, self.parts)
    }

    pub(crate) fn part(&self, index: usize) -> Range<usize> {
        let units = self.len.div_ceil(self.unit) as u64;
        let start =
            |index: usize| ((units * index as u64 / self.parts as u64) as usize * self.unit).min(self.len);
        start(index)..start(index + 1)
    }

    pub(crate) fn longest(&self) -> usize {
        (self.len.div_ceil(self.unit).div_ceil(self.parts.max(1)) * self.unit).min(self.len)
    }
}

/// Consecutive chunks of a range, each `size` long but for the last.
#[inline(always)]
pub(crate) fn chunks(range: Range<usize>, size: usize) -> Chunks {
    Chunks { rest: range, size }
}

pub(crate) struct Chunks {
    rest: Range<usize>,
    size: usize,
}

impl Iterator for Chunks {
    /// A chunk's start and length.
    type Item = (usize, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (start, len) = (self.rest.start, self.rest.len().min(self.size));
        self.rest.start += len;
        (len > 0).then_some((start, len))
    }
}
