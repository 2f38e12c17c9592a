//! Where an operand's elements lie in its buffer.

use alloc::format;

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::error::{Error, Result, ensure};
use crate::list::{List, list};

/// No view has more elements or spans more bytes, so that offsets and counts cannot overflow.
const LIMIT: i128 = (isize::MAX >> if isize::BITS > 32 { 16 } else { 0 }) as i128;

/// The shape of an operand and where its elements lie in its buffer.
///
/// Element `[i, j, ..]` is at `offset + i * strides[0] + j * strides[1] + ..`, counted in elements from
/// the start of the buffer. A stride of zero broadcasts; an output's elements must all be distinct.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    pub(crate) dims: List<usize>,
    pub(crate) strides: List<isize>,
    pub(crate) offset: usize,
    pub(crate) element: DType,
}

impl View {
    /// A view of `f32`s that starts at the start of its buffer.
    pub fn new(dims: impl AsRef<[usize]>, strides: impl AsRef<[isize]>) -> Self {
        Self { dims: dims.as_ref().into(), strides: strides.as_ref().into(), offset: 0, element: DType::F32 }
    }

    /// A view of `f32`s in row-major order with no gaps.
    pub fn contiguous(dims: impl AsRef<[usize]>) -> Self {
        let dims = dims.as_ref();
        let mut strides = list![1isize; dims.len()];
        for axis in (1..dims.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(dims[axis] as isize);
        }
        Self::new(dims, &strides[..])
    }

    /// Sets how many elements into the buffer element `[0, 0, ..]` lies.
    #[must_use]
    pub fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Sets the type of the elements.
    #[must_use]
    pub fn with_element(self, element: DType) -> Self {
        Self { element, ..self }
    }

    /// The length of the shortest buffer that holds the view.
    /// It fails if the view is malformed, reaches before the start of its buffer or is absurdly large.
    pub(crate) fn buffer_bytes(&self) -> Result<usize> {
        ensure!(self.dims.len() == self.strides.len(), "{self:?} does not have one stride per axis");
        let count = self.dims.iter().fold(1i128, |count, &dim| count.saturating_mul(dim.max(1) as i128));
        let steps_fit = self.strides.iter().all(|&stride| (stride as i128).abs() <= LIMIT);
        ensure!(count <= LIMIT && steps_fit, "{self:?} is too large");
        if self.dims.contains(&0) {
            return Ok(0);
        }
        let reaches =
            self.dims.iter().zip(&self.strides).map(|(&dim, &step)| (dim as i128 - 1) * step as i128);
        let first = self.offset as i128 + reaches.clone().filter(|reach| *reach < 0).sum::<i128>();
        let last = self.offset as i128 + reaches.filter(|reach| *reach > 0).sum::<i128>();
        let bytes = (last + 1) * self.element.size() as i128;
        ensure!(first >= 0, "{self:?} reaches before the start of its buffer");
        ensure!(bytes <= LIMIT, "{self:?} is too large");
        Ok(bytes as usize)
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// Whether consecutive elements along the axis are adjacent.
    pub(crate) fn is_unit(&self, axis: usize) -> bool {
        self.strides[axis] == 1 || self.dims[axis] <= 1 || self.dims.contains(&0)
    }

    /// Checks that this is a sound view of floats with at least `rank` axes.
    pub(crate) fn check_floats(&self, role: &str, rank: usize) -> Result<()> {
        self.buffer_bytes()?;
        ensure!(self.element == DType::F32, "{role} must hold f32");
        ensure!(self.dims.len() >= rank, "{role} has shape {:?}, but needs {rank} axes", self.dims);
        Ok(())
    }

    /// An image with an axis of one plane put in, or any other view as it is.
    pub(crate) fn with_planes(&self) -> Self {
        let mut view = self.clone();
        if (view.dims.len(), view.strides.len()) == (4, 4) {
            view.dims.insert(2, 1);
            view.strides.insert(2, 0);
        }
        view
    }

    /// The same places, as if they held `f32`.
    pub(crate) fn as_floats(&self) -> Self {
        self.clone().with_element(DType::F32)
    }

    /// Checks that this is a sound view of floats with exactly `N` axes, and returns them.
    pub(crate) fn float_axes<const N: usize>(&self, role: &str) -> Result<([usize; N], [isize; N])> {
        self.check_floats(role, N)?;
        ensure!(self.dims.len() == N, "{role} has shape {:?}, but needs {N} axes", self.dims);
        Ok((core::array::from_fn(|axis| self.dims[axis]), core::array::from_fn(|axis| self.strides[axis])))
    }

    /// The lengths of the last two axes.
    pub(crate) fn matrix_dims(&self) -> [usize; 2] {
        [self.dims[self.dims.len() - 2], self.dims[self.dims.len() - 1]]
    }

    /// The strides of the last two axes.
    pub(crate) fn matrix_strides(&self) -> [isize; 2] {
        [self.strides[self.dims.len() - 2], self.strides[self.dims.len() - 1]]
    }

    /// Broadcasts as NumPy does. Axes of length one get the stride zero.
    pub(crate) fn broadcast(&self, dims: &[usize]) -> Result<Self> {
        self.buffer_bytes()?;
        let mismatch = || Error::Invalid(format!("cannot broadcast {:?} to {dims:?}", self.dims));
        let added = dims.len().checked_sub(self.dims.len()).ok_or_else(mismatch)?;
        let mut strides = list![0; dims.len()];
        for (axis, &dim) in self.dims.iter().enumerate().filter(|(_, dim)| **dim != 1) {
            if dim != dims[added + axis] {
                return Err(mismatch());
            }
            strides[added + axis] = self.strides[axis];
        }
        Ok(Self { dims: dims.into(), strides, ..*self })
    }
}

/// The first `N` inputs of a kernel, and the rest.
pub(crate) fn first_inputs<const N: usize>(inputs: &[View]) -> Result<(&[View; N], &[View])> {
    inputs.split_first_chunk().ok_or(Error::InputCount { expected: N, given: inputs.len() })
}

/// The inputs of a kernel that takes exactly `N`.
pub(crate) fn exact_inputs<const N: usize>(inputs: &[View]) -> Result<&[View; N]> {
    inputs.try_into().map_err(|_| Error::InputCount { expected: N, given: inputs.len() })
}

/// Splits off the next input if it is present.
pub(crate) fn optional_input(inputs: &[View], is_present: bool) -> Result<(Option<&View>, &[View])> {
    if is_present {
        first_inputs(inputs).map(|([first], rest)| (Some(first), rest))
    } else {
        Ok((None, inputs))
    }
}
