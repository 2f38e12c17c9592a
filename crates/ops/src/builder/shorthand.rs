//! Short forms for the ops that passes and definitions build most.

use ir_core::{AxisSlice, DType, Data, Permutation, Scalar, Shape, TensorId, TensorType, bf16, f16};
use reference::{Function, MatMul, View};

use crate::{Builder, Error};

impl Builder<'_> {
    /// A constant with no axes, of the same element type as `like`.
    pub fn scalar_like(&mut self, value: impl Into<Scalar>, like: TensorId) -> Result<TensorId, Error> {
        let value = Data::from_scalars(TensorType::new(self.ty(like)?.dtype, []), [value.into()])?;
        Ok(self.constant(value))
    }

    /// Applies a function of two inputs, the second of which is a number. If `x` is of half precision and cannot
    /// hold that number, the function is computed in `f32`.
    pub fn with_scalar(&mut self, function: Function, x: TensorId, value: f64) -> Result<TensorId, Error> {
        let dtype = self.ty(x)?.dtype;
        let is_rounded = match dtype {
            DType::F16 => f16::from_f64(value).to_f64() != value,
            DType::BF16 => bf16::from_f64(value).to_f64() != value,
            _ => false,
        };
        let x = if is_rounded { self.convert(x, DType::F32)? } else { x };
        let value = self.scalar_like(value, x)?;
        let result = self.apply(function, &[x, value])?;
        if self.ty(result)?.dtype.is_float() { self.convert(result, dtype) } else { Ok(result) }
    }

    /// The same elements with another shape.
    pub fn reshape(&mut self, x: TensorId, shape: impl Into<Shape>) -> Result<TensorId, Error> {
        self.apply(View::Reshape(shape.into()), &[x])
    }

    /// `x` broadcast to a shape.
    pub fn expand(&mut self, x: TensorId, shape: impl Into<Shape>) -> Result<TensorId, Error> {
        self.apply(View::Expand(shape.into()), &[x])
    }

    /// Each matrix of `x` transposed: its last two axes swapped.
    pub fn transpose_matrices(&mut self, x: TensorId) -> Result<TensorId, Error> {
        let rank = reference::shapes::matrices(&self.ty(x)?)?.0.len() + 2;
        self.apply(View::Transpose(Permutation::new((0..rank - 2).chain([rank - 1, rank - 2]))?), &[x])
    }

    /// A matrix product by NumPy's rule, which takes a vector as a row on the left and a column on the right.
    pub fn matmul(&mut self, left: TensorId, right: TensorId) -> Result<TensorId, Error> {
        let (left_shape, right_shape) = (self.ty(left)?.shape, self.ty(right)?.shape);
        let left = if let [len] = left_shape[..] { self.reshape(left, [1, len])? } else { left };
        let right = if let [len] = right_shape[..] { self.reshape(right, [len, 1])? } else { right };
        let product = self.apply(MatMul, &[left, right])?;
        let shape = self.ty(product)?.shape;
        let added = [(shape.len() - 2, left_shape), (shape.len() - 1, right_shape)];
        let added: Vec<_> = added.iter().filter(|(_, side)| side.len() == 1).map(|&(axis, _)| axis).collect();
        self.apply(View::squeeze(&shape, &added)?, &[product])
    }

    /// Some indices along one axis.
    pub fn slice(
        &mut self,
        x: TensorId,
        axis: usize,
        slice: impl Into<AxisSlice>,
    ) -> Result<TensorId, Error> {
        self.apply(View::slice(&self.ty(x)?.shape, [(axis, slice.into())])?, &[x])
    }
}
