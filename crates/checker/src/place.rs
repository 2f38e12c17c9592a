//! Where a value lies.

use smallvec::SmallVec;

/// Where the elements of a value lie in the arena. One with no elements lies nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) element_size: usize,
    pub(crate) offset: usize,
    pub(crate) dims: SmallVec<[usize; 4]>,
    pub(crate) strides: Strides,
}

/// Strides in elements, or `None` for those of row-major order.
pub(crate) type Strides = Option<SmallVec<[isize; 4]>>;

impl Place {
    /// Elements of `element_size` bytes in row-major order, from byte `offset` on.
    pub fn dense(offset: usize, element_size: usize, dims: &[usize]) -> Self {
        Self { element_size, offset, dims: dims.into(), strides: None }
    }

    /// Element `i` is at byte `offset + element_size * sum(i[k] * strides[k])`. A stride may be
    /// negative, or 0 to broadcast.
    pub fn strided(offset: usize, element_size: usize, dims: &[usize], strides: &[isize]) -> Self {
        Self { element_size, offset, dims: dims.into(), strides: Some(strides.into()) }
    }
}
