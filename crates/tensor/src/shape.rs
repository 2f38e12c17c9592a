//! Shapes and tensor types.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, DerefMut, Range};

use smallvec::SmallVec;

use crate::DType;

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The length of each axis, outermost first. A scalar has none.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape(SmallVec<[usize; 5]>);

impl Shape {
    /// The shape of a box, which is one range of indices for each axis.
    pub fn of_box(ranges: &[Range<usize>]) -> Self {
        ranges.iter().map(Range::len).collect()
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

    #[inline]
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
