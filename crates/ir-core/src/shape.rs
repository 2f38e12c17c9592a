//! Shapes, tensor types and orders of axes.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use smallvec::SmallVec;

use crate::{DType, Error};

/// The most axes that a tensor in a graph may have.
pub const MAX_RANK: usize = 16;

/// The length of each axis, outermost first. A scalar has none.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape(SmallVec<[usize; 5]>);

impl Shape {
    /// The shape of a box, which is one range of indices for each axis.
    pub fn of_box(ranges: &[Range<usize>]) -> Self {
        ranges.iter().map(Range::len).collect()
    }

    /// The box that holds every element.
    pub fn whole_box(&self) -> Vec<Range<usize>> {
        self.iter().map(|&len| 0..len).collect()
    }

    /// The number of elements, or `usize::MAX` if there are more.
    pub fn element_count(&self) -> usize {
        self.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    /// The shape that both broadcast to by NumPy's rule, if there is one.
    pub fn broadcast(&self, other: &[usize]) -> Option<Self> {
        let rank = self.len().max(other.len());
        let len =
            |dims: &[usize], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(1, |own| dims[own]);
        (0..rank)
            .map(|axis| match (len(self, axis), len(other, axis)) {
                (1, len) | (len, 1) => Some(len),
                (ours, theirs) => (ours == theirs).then_some(ours),
            })
            .collect()
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        Self(dims.into())
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        dims[..].into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        dims[..].into()
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.iter().map(usize::to_string).collect();
        write!(f, "[{}]", dims.join(","))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a tensor holds. It prints as `f32[1,3,224,224]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Shape,
}

impl TensorType {
    /// Elements of `dtype` in `shape`.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The bytes that it takes without gaps, or `usize::MAX` if there are more.
    pub fn byte_len(&self) -> usize {
        self.shape.element_count().saturating_mul(self.dtype.size())
    }

    /// Refuses a type with too many axes, or whose strides in bytes would not fit an `isize`.
    pub fn check(&self) -> Result<(), Error> {
        if self.shape.len() > MAX_RANK {
            return Err(Error::RankTooHigh(self.shape.len()));
        }
        // An empty axis must not hide an overflow among the others.
        let span = self.shape.iter().try_fold(self.dtype.size(), |span, &len| span.checked_mul(len.max(1)));
        match span.map(isize::try_from) {
            Some(Ok(_)) => Ok(()),
            _ => Err(Error::TooLarge(self.clone())),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", self.dtype, self.shape))
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An order of axes that names each once: new axis `i` is old axis `permutation[i]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Permutation(Shape);

impl Permutation {
    /// Refuses repeats, and axes that are out of range.
    pub fn new(axes: impl IntoIterator<Item = usize>) -> Result<Self, Error> {
        let axes: Shape = axes.into_iter().collect();
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        if !sorted.iter().copied().eq(0..axes.len()) {
            return Err(Error::NotAPermutation(axes.to_vec()));
        }
        Ok(Self(axes))
    }

    /// Leaves the axes as they are.
    pub fn identity(rank: usize) -> Self {
        Self((0..rank).collect())
    }

    /// Reverses the axes.
    pub fn reversal(rank: usize) -> Self {
        Self((0..rank).rev().collect())
    }

    /// The axes in ascending order of a key. Ties keep their order.
    pub fn sorted_by_key<K: Ord>(rank: usize, mut key: impl FnMut(usize) -> K) -> Self {
        let mut axes = Self::identity(rank);
        axes.0.sort_by_key(|&axis| key(axis));
        axes
    }

    /// Whether it leaves the axes as they are.
    pub fn is_identity(&self) -> bool {
        self.is_sorted()
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Self {
        Self::sorted_by_key(self.len(), |axis| self[axis])
    }

    /// Reorders a list with one item per axis. `None` if it has another length.
    pub fn apply<T: Clone, C: FromIterator<T>>(&self, items: &[T]) -> Option<C> {
        (items.len() == self.len()).then(|| self.iter().map(|&axis| items[axis].clone()).collect())
    }

    /// This permutation and then `next`, as one. `None` if their ranks differ.
    pub fn then(&self, next: &Self) -> Option<Self> {
        next.apply(self).map(Self)
    }
}

impl Deref for Permutation {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Debug for Permutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
