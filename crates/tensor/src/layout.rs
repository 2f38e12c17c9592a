//! Where a tensor's elements lie in a flat buffer.

use core::cmp::Reverse;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::{Extent, MAX_RANK, Permutation, Shape};

/// The indices `start`, `start + step`, and so on along one axis: `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AxisSlice {
    /// The first index.
    pub start: usize,
    /// The distance to the next. It may be negative, but not zero.
    pub step: isize,
    /// How many indices there are.
    pub len: usize,
}

impl AxisSlice {
    /// Whether every index lies in an axis of length `axis_len`.
    pub fn fits(&self, axis_len: usize) -> bool {
        let last = self.start as i128 + self.step as i128 * (self.len as i128 - 1);
        self.step != 0 && (self.len == 0 || (self.start < axis_len && (0..axis_len as i128).contains(&last)))
    }
}

/// A range that runs backwards gives a slice that fits no axis.
impl From<Range<usize>> for AxisSlice {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, step: (range.start <= range.end).into(), len: range.len() }
    }
}

/// Element `i` of a tensor lies at `offset + sum(i[k] * strides[k])`, counted in elements.
///
/// Layouts that place every element alike are equal: an axis of length one has stride zero, and so
/// has every axis of an empty tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    offset: usize,
    shape: Shape,
    strides: SmallVec<[isize; 5]>,
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        let mut strides = smallvec![0; shape.len()];
        let mut stride: isize = 1;
        for axis in (0..shape.len()).rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].try_into().unwrap_or(isize::MAX));
        }
        Self::normalised(0, shape, strides)
    }

    /// No gaps, with the axes nested in `order`, outermost first. `None` if the ranks differ.
    pub fn ordered(shape: impl Into<Shape>, order: &Permutation) -> Option<Self> {
        Self::dense(order.of_shape(&shape.into())?).transposed(&order.inverse())
    }

    /// The same places, for a tensor of a shape with the same bounds.
    pub fn with_sizes(&self, shape: &Shape) -> Option<Self> {
        (self.shape[..] == shape[..]).then(|| Self { shape: shape.clone(), ..self.clone() })
    }

    fn normalised(offset: usize, shape: Shape, mut strides: SmallVec<[isize; 5]>) -> Self {
        let empty = shape.contains(&0);
        for (stride, &len) in strides.iter_mut().zip(shape.iter()) {
            if empty || len == 1 {
                *stride = 0;
            }
        }
        Self { offset: if empty { 0 } else { offset }, shape, strides }
    }

    /// The position of the first element.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The tensor's shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The positions from the lowest element to just past the highest.
    pub fn span(&self) -> Range<usize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let reach = |backwards: bool| -> usize {
            let axes = self.axes().filter(|&(_, stride)| (stride < 0) == backwards);
            axes.fold(0, |sum, (len, stride)| {
                sum.saturating_add((len - 1).saturating_mul(stride.unsigned_abs()))
            })
        };
        self.offset - reach(true)..self.offset.saturating_add(reach(false)).saturating_add(1)
    }

    /// The same strides, with positions counted from the start of the [`span`](Self::span).
    pub fn rebased(&self) -> Self {
        Self { offset: self.offset - self.span().start, ..self.clone() }
    }

    /// Whether the elements are consecutive and in row-major order, wherever they start.
    pub fn is_dense(&self) -> bool {
        let mut dense: isize = 1;
        self.shape.contains(&0)
            || self.axes().rev().filter(|&(len, _)| len != 1).all(|(len, stride)| {
                let next = dense.saturating_mul(len.try_into().unwrap_or(isize::MAX));
                stride == core::mem::replace(&mut dense, next)
            })
    }

    /// Whether several elements share one position, as after a broadcast.
    pub fn repeats(&self) -> bool {
        !self.shape.contains(&0) && self.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// The axes from the largest stride to the smallest. Those with stride zero come first.
    pub fn axis_order(&self) -> Permutation {
        Permutation::sorted_by_key(self.shape.len(), |axis| {
            (self.strides[axis] != 0, Reverse(self.strides[axis].unsigned_abs()))
        })
    }

    /// The layout of a transpose. `None` if the ranks differ.
    pub fn transposed(&self, permutation: &Permutation) -> Option<Self> {
        let (shape, strides) = (permutation.of_shape(&self.shape)?, permutation.apply(&self.strides)?);
        Some(Self { offset: self.offset, shape, strides })
    }

    /// The layout of a slice along one axis. `None` if it is out of range, or runs backwards along an axis that varies.
    pub fn sliced(&self, axis: usize, slice: AxisSlice) -> Option<Self> {
        if !slice.fits(*self.shape.get(axis)?) {
            return None;
        }
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        let skipped =
            if slice.len == 0 { 0 } else { strides[axis].checked_mul(slice.start.try_into().ok()?)? };
        if self.shape.varies(axis) {
            let step =
                if slice.len > 1 { i64::try_from(slice.step).ok().filter(|&step| step > 0)? } else { 1 };
            let size = (self.shape.size(axis) - slice.start.into()).div_ceil(step).window(0, slice.len);
            shape = shape.with(axis, Extent { bound: slice.len, size });
        } else {
            shape[axis] = slice.len;
        }
        strides[axis] = if slice.len > 1 { strides[axis].checked_mul(slice.step)? } else { 0 };
        Some(Self::normalised(self.offset.checked_add_signed(skipped)?, shape, strides))
    }

    /// The layout of a broadcast by NumPy's rule. `None` if the tensor does not broadcast to `shape`.
    ///
    /// An axis that varies keeps its length, and is never repeated.
    pub fn broadcast(&self, shape: impl Into<Shape>) -> Option<Self> {
        self.broadcast_to(shape.into())
    }

    fn broadcast_to(&self, mut shape: Shape) -> Option<Self> {
        let added = shape.len().checked_sub(self.shape.len())?;
        let fits = self.shape.iter().zip(&shape[added..]).all(|(&from, &to)| from == to || from == 1);
        let strides = core::iter::repeat_n(0, added).chain(self.strides.iter().copied()).collect();
        for axis in 0..if self.shape.is_ranged() || shape.is_ranged() { self.shape.len() } else { 0 } {
            let (own, wanted) = (self.shape.extent(axis), shape.extent(added + axis));
            if own != wanted && own != 1.into() {
                (wanted == own.bound.into()).then(|| shape = shape.with(added + axis, own))?;
            }
        }
        fits.then(|| Self::normalised(self.offset, shape, strides))
    }

    /// The layout of a row-major reshape. `None` if the counts differ, or strides cannot express it.
    ///
    /// Of a ranged layout, a fixed shape is taken as the [bounds](Shape::regrouped) of the one that is meant.
    pub fn reshaped(&self, shape: impl Into<Shape>) -> Option<Self> {
        self.reshaped_to(shape.into())
    }

    fn reshaped_to(&self, mut shape: Shape) -> Option<Self> {
        if self.shape.is_ranged() && !shape.is_ranged() {
            shape = self.shape.regrouped(&shape)?;
        }
        if !shape.lies_like(&self.shape) {
            return None;
        }
        if shape.contains(&0) {
            return Some(Self::dense(shape));
        }
        let mut runs = self.merged_axes();
        let mut strides: SmallVec<[isize; 5]> = smallvec![0; shape.len()];
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
            let (len, stride) = runs.pop().filter(|(len, _)| len.is_multiple_of(shape[axis]))?;
            strides[axis] = stride;
            if len > shape[axis] {
                runs.push((len / shape[axis], stride.checked_mul(shape[axis].try_into().ok()?)?));
            }
        }
        Some(Self { offset: self.offset, shape, strides })
    }

    /// The axes as (length, stride), with neighbours that continue each other merged.
    fn merged_axes(&self) -> SmallVec<[(usize, isize); MAX_RANK]> {
        let mut runs: SmallVec<[(usize, isize); MAX_RANK]> = SmallVec::new();
        for (len, stride) in self.axes().filter(|&(len, _)| len != 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 as i128 == stride as i128 * len as i128 => {
                    *outer = (outer.0.saturating_mul(len), stride);
                }
                _ => runs.push((len, stride)),
            }
        }
        runs
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The position of each element, in row-major order. Up to [`MAX_RANK`] it allocates nothing.
    pub fn positions(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        let runs = self.merged_axes();
        let mut index: SmallVec<[usize; MAX_RANK]> = smallvec![0; runs.len()];
        let mut next = self.offset;
        (0..self.shape.element_count()).map(move |_| {
            let position = next;
            for (index, &(len, stride)) in index.iter_mut().zip(&runs).rev() {
                *index += 1;
                next = next.wrapping_add_signed(stride);
                if *index < len {
                    break;
                }
                *index = 0;
                next = next.wrapping_add_signed(stride.wrapping_mul(len as isize).wrapping_neg());
            }
            position
        })
    }
}
