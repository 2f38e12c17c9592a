//! The memory of one run, and access to elements of any type.

use tensor::{DType, Element, Layout, Scalar, TensorType};

use crate::Error;
use crate::error::invalid;
use crate::number::Real;

/// The memory that one run works in. Each tensor is dense and in row-major order.
pub(crate) struct Operands<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) output: Output<'a>,
    pub(crate) scratch: &'a mut [u8],
    /// Those of the op's [`Plan`](crate::definition::Plan).
    pub(crate) layouts: &'a [Layout],
}

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) types: &'a [TensorType],
    pub(crate) bytes: &'a [&'a [u8]],
}

impl<'a> Inputs<'a> {
    pub(crate) fn get(self, index: usize) -> Input<'a> {
        let TensorType { dtype, shape } = &self.types[index];
        Input { dtype: *dtype, shape, bytes: self.bytes[index] }
    }

    pub(crate) fn first<const N: usize>(self) -> [Input<'a>; N] {
        core::array::from_fn(|index| self.get(index))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

impl Input<'_> {
    #[inline]
    pub(crate) fn scalar(self, index: usize) -> Scalar {
        Scalar::read(self.dtype, self.bytes, index)
    }

    #[inline]
    pub(crate) fn float(self, index: usize) -> f64 {
        load(self.dtype, self.bytes, index)
    }

    /// Reads `len` consecutive elements, for an inner loop that is compiled for each type `T`.
    #[inline]
    pub(crate) fn row<T: Real>(self, start: usize, len: usize) -> impl Iterator<Item = f64> {
        let bytes = &self.bytes[start * size_of::<T>()..][..len * size_of::<T>()];
        bytes.chunks_exact(size_of::<T>()).map(|element| bytemuck::pod_read_unaligned::<T>(element).widen())
    }

    /// Reads `len` elements that are `stride` apart.
    #[inline]
    pub(crate) fn line<T: Real>(self, start: usize, stride: usize, len: usize) -> impl Iterator<Item = f64> {
        (0..len).map(move |index| {
            let at = (start + index * stride) * size_of::<T>();
            bytemuck::pod_read_unaligned::<T>(&self.bytes[at..at + size_of::<T>()]).widen()
        })
    }
}

pub(crate) struct Output<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a mut [u8],
}

impl Output<'_> {
    pub(crate) fn element_count(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    #[inline]
    pub(crate) fn float(&self, index: usize) -> f64 {
        load(self.dtype, self.bytes, index)
    }

    /// Stores a number, rounded to the element type.
    #[inline]
    pub(crate) fn set(&mut self, index: usize, value: f64) {
        #[inline(never)]
        fn set_other(output: &mut Output<'_>, index: usize, value: f64) {
            Scalar::Float(value).write(output.dtype, output.bytes, index);
        }
        match self.dtype {
            DType::F32 => self.bytes.as_chunks_mut().0[index] = (value as f32).to_ne_bytes(),
            DType::F64 => self.bytes.as_chunks_mut().0[index] = value.to_ne_bytes(),
            _ => set_other(self, index, value),
        }
    }
}

/// Only the two common types are inlined, which keeps the loops that call this both fast and small.
#[inline]
fn load(dtype: DType, bytes: &[u8], index: usize) -> f64 {
    #[inline(never)]
    fn load_other(dtype: DType, bytes: &[u8], index: usize) -> f64 {
        Scalar::read(dtype, bytes, index).to_f64()
    }
    match dtype {
        DType::F32 => f32::from_ne_bytes(bytes.as_chunks().0[index]).into(),
        DType::F64 => f64::from_ne_bytes(bytes.as_chunks().0[index]),
        _ => load_other(dtype, bytes, index),
    }
}

/// Copies item `from` of `source` to item `to` of `target`, where an item is `size` bytes.
#[inline]
pub(crate) fn copy_item(size: usize, target: &mut [u8], to: usize, source: &[u8], from: usize) {
    // A copy of constant size is one instruction, where any other is a call.
    match size {
        1 => target[to] = source[from],
        2 => target.as_chunks_mut::<2>().0[to] = source.as_chunks().0[from],
        4 => target.as_chunks_mut::<4>().0[to] = source.as_chunks().0[from],
        8 => target.as_chunks_mut::<8>().0[to] = source.as_chunks().0[from],
        _ => target[to * size..][..size].copy_from_slice(&source[from * size..][..size]),
    }
}

/// An operand as a slice of `T`.
pub(crate) fn elements<T: Element>(bytes: &[u8]) -> Result<&[T], Error> {
    if bytes.is_empty() { Ok(&[]) } else { bytemuck::try_cast_slice(bytes).map_err(misaligned) }
}

/// As [`elements`], to write.
pub(crate) fn elements_mut<T: Element>(bytes: &mut [u8]) -> Result<&mut [T], Error> {
    if bytes.is_empty() { Ok(&mut []) } else { bytemuck::try_cast_slice_mut(bytes).map_err(misaligned) }
}

fn misaligned(_: bytemuck::PodCastError) -> Error {
    invalid!("an operand is not aligned for its elements")
}
