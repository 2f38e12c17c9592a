//! Boxes of indices: the regions that tiling produces.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use ir_core::{AxisSlice, Shape};
use smallvec::SmallVec;

use crate::Reads;

/// A box of a tensor's elements: one range of indices for each axis.
///
/// Boxes are what passes cut tensors into. Up to rank 5 they do not allocate, and each operation takes a few
/// instructions per axis. Boxes that are combined must have the same rank. For unions, strides and reshapes, convert
/// with [`Region::from_box`](crate::Region::from_box), and back with
/// [`Region::bounding_box`](crate::Region::bounding_box).
///
/// ```
/// use regions::{IndexBox, Reads};
///
/// // The second of four row bands of an [8, 3] matrix product, and what it reads of the left operand.
/// let band = IndexBox::full(&[8, 3]).part(0, 4, 1);
/// assert_eq!(band, [2..4, 0..3]);
/// let rules = [Reads::Same(0), Reads::All];
/// assert_eq!(band.preimage(&[8, 5], |axis| Some(rules[axis])).unwrap(), [2..4, 0..5]);
/// ```
#[derive(Default, PartialEq, Eq, Hash)]
pub struct IndexBox(SmallVec<[Range<usize>; 5]>);

/// Part `number` of `0..len`, when that is cut into `count` parts whose lengths differ by at most one.
///
/// The parts for a multiple of `count` subdivide these.
#[inline]
pub fn even_part(len: usize, count: usize, number: usize) -> Range<usize> {
    number * len / count..(number + 1) * len / count
}

impl IndexBox {
    /// Every element of a shape.
    #[inline]
    pub fn full(shape: &[usize]) -> Self {
        shape.iter().map(|&len| 0..len).collect()
    }

    /// The length of each range.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.iter().map(Range::len).collect()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().fold(1, |count, range| count.saturating_mul(range.len()))
    }

    /// The same box with another range on one axis.
    #[inline]
    #[must_use]
    pub fn with_range(&self, axis: usize, range: Range<usize>) -> Self {
        let mut changed = self.clone();
        changed[axis] = range;
        changed
    }

    /// Part `number` of the box, when one axis is cut into `count` [even parts](even_part).
    #[must_use]
    pub fn part(&self, axis: usize, count: usize, number: usize) -> Self {
        let (start, part) = (self[axis].start, even_part(self[axis].len(), count, number));
        self.with_range(axis, start + part.start..start + part.end)
    }

    /// Whether the two have an element in common.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().zip(other.iter()).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    /// Whether each range of `inner` lies within this box's range on that axis.
    #[inline]
    pub fn encloses(&self, inner: &Self) -> bool {
        self.iter()
            .zip(inner.iter())
            .all(|(outer, inner)| outer.start <= inner.start && inner.end <= outer.end)
    }

    /// The smallest box that encloses both.
    #[inline]
    #[must_use]
    pub fn hull(&self, other: &Self) -> Self {
        self.iter().zip(other.iter()).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)).collect()
    }

    /// The same elements, indexed from the first corner of `outer`, which must enclose them.
    #[must_use]
    pub fn relative_to(&self, outer: &Self) -> Self {
        self.iter()
            .zip(outer.iter())
            .map(|(own, outer)| own.start - outer.start..own.end - outer.start)
            .collect()
    }

    /// The axis on which the two differ, if there is exactly one.
    #[inline]
    pub fn differing_axis(&self, other: &Self) -> Option<usize> {
        let mut axes = self.iter().zip(other.iter()).enumerate().filter(|(_, (a, b))| a != b);
        axes.next().filter(|_| axes.next().is_none()).map(|(axis, _)| axis)
    }

    /// The slice of each axis that selects the box.
    pub fn to_slices(&self) -> Vec<AxisSlice> {
        self.iter().cloned().map(AxisSlice::from).collect()
    }

    /// The box of an input that this box of an op's output reads, given the rule for each axis of the input.
    ///
    /// This is [`RegionMap::backward`](crate::RegionMap::backward) for [`Reads::Same`] and [`Reads::All`], which always
    /// map a box to a box. It gives `None` for any other rule.
    pub fn preimage(&self, input: &[usize], mut rule: impl FnMut(usize) -> Option<Reads>) -> Option<Self> {
        let mut read = Self::full(input);
        for (axis, &len) in input.iter().enumerate() {
            match rule(axis)? {
                Reads::Same(followed) if len != 1 => read[axis] = self.get(followed)?.clone(),
                Reads::Same(_) | Reads::All => {}
                Reads::Window { .. } | Reads::Groups { .. } => return None,
            }
        }
        Some(read)
    }
}

impl Clone for IndexBox {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&self[..])
    }
}

impl Deref for IndexBox {
    type Target = [Range<usize>];

    #[inline]
    fn deref(&self) -> &[Range<usize>] {
        &self.0
    }
}

impl DerefMut for IndexBox {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Range<usize>] {
        &mut self.0
    }
}

impl From<&[Range<usize>]> for IndexBox {
    #[inline]
    fn from(ranges: &[Range<usize>]) -> Self {
        // `Range` is not `Copy`, so `SmallVec` would push the ranges one by one.
        let mut inline = [const { 0..0 }; 5];
        let Some(used) = inline.get_mut(..ranges.len()) else { return Self(ranges.into()) };
        used.clone_from_slice(ranges);
        Self(SmallVec::from_buf_and_len(inline, ranges.len()))
    }
}

impl<const N: usize> From<[Range<usize>; N]> for IndexBox {
    fn from(ranges: [Range<usize>; N]) -> Self {
        Self::from(&ranges[..])
    }
}

impl FromIterator<Range<usize>> for IndexBox {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}

impl Extend<Range<usize>> for IndexBox {
    fn extend<I: IntoIterator<Item = Range<usize>>>(&mut self, ranges: I) {
        self.0.extend(ranges);
    }
}

impl<const N: usize> PartialEq<[Range<usize>; N]> for IndexBox {
    fn eq(&self, ranges: &[Range<usize>; N]) -> bool {
        self[..] == ranges[..]
    }
}

impl fmt::Debug for IndexBox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
