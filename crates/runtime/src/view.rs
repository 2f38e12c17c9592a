//! Where a tensor's elements lie.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::{DType, Layout, Shape, TensorType};

/// A block of memory that steps address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Memory {
    /// The arena, which holds inputs, outputs, intermediates and scratch.
    Arena,
    /// One of the program's [weight segments](crate::Program::weights), which steps only read.
    Weight(usize),
}

/// A strided tensor in memory. Element `i` lies at byte `offset + dtype.size() * sum(i[k] * strides[k])`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredView", into = "StoredView")]
pub struct BufferView {
    /// The memory that the offset refers to.
    pub memory: Memory,
    /// The byte at which element `[0, 0, ..]` lies.
    pub offset: usize,
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis. One that varies has its elements where they would be at its bound.
    pub shape: Shape,
    /// The step along each axis, in elements. Zero broadcasts, and a negative one runs backwards.
    pub strides: Vec<isize>,
}

/// Most of a program is views, so their fields go unnamed.
#[derive(Serialize, Deserialize)]
struct StoredView(Memory, usize, DType, Shape, Vec<isize>);

impl From<StoredView> for BufferView {
    fn from(StoredView(memory, offset, dtype, shape, strides): StoredView) -> Self {
        Self { memory, offset, dtype, shape, strides }
    }
}

impl From<BufferView> for StoredView {
    fn from(BufferView { memory, offset, dtype, shape, strides }: BufferView) -> Self {
        Self(memory, offset, dtype, shape, strides)
    }
}

impl BufferView {
    /// A tensor with this layout in a buffer that starts at byte `start`.
    pub fn new(memory: Memory, start: usize, dtype: DType, layout: &Layout) -> Self {
        let is_empty = layout.shape().contains(&0);
        Self {
            memory,
            offset: if is_empty {
                0
            } else {
                start.saturating_add(layout.offset().saturating_mul(dtype.size()))
            },
            dtype,
            shape: layout.shape().clone(),
            strides: layout.strides().into(),
        }
    }

    /// Its shape, with every size at its bound.
    pub fn dims(&self) -> Shape {
        self.shape.at_bounds()
    }

    /// Its type.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, &self.shape)
    }

    /// The bytes from its lowest element to just past its highest, at its bounds. A malformed view, which no
    /// [checked](crate::Program::check) program has, gives a range that fits no memory.
    pub fn bytes(&self) -> Range<usize> {
        self.checked_bytes().unwrap_or(0..usize::MAX)
    }

    fn checked_bytes(&self) -> Option<Range<usize>> {
        if self.shape.len() != self.strides.len() {
            return None;
        }
        if self.shape.contains(&0) {
            return Some(0..0);
        }
        let (mut start, mut end) = (self.offset, self.offset.checked_add(self.dtype.size())?);
        for (len, stride) in self.shape.iter().zip(&self.strides) {
            let reach = (len - 1).checked_mul(stride.unsigned_abs())?.checked_mul(self.dtype.size())?;
            match *stride < 0 {
                true => start = start.checked_sub(reach)?,
                false => end = end.checked_add(reach)?,
            }
        }
        Some(start..end)
    }

    /// Whether its elements are consecutive and in row-major order.
    pub fn is_dense(&self) -> bool {
        let dims = &self.shape;
        let mut axes = dims.iter().zip(&self.strides).rev().filter(|&(&len, _)| len != 1);
        let follows = |expected: usize, (&len, &stride): (&usize, &isize)| {
            expected.checked_mul(len).filter(|_| usize::try_from(stride) == Ok(expected))
        };
        dims.contains(&0) || axes.try_fold(1, follows).is_some()
    }
}
