//! Looking up slices by index.

use ir_core::{Permutation, TensorType};
use ndarray::Axis;
use regions::Reads;

use crate::error::{invalid, require};
use crate::rules::{around, exactly, has_axis};
use crate::{Backward, Error, Evaluator, Function, Operator, Scalar, Scatter, Signature, array, array_mut};

/// Takes from its first input the slices that its second names. A negative index counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    /// The axis that is indexed. The indices' axes take its place.
    pub axis: usize,
}

impl Gather {
    /// The slice that `index` names on an axis of length `len`.
    pub fn resolve(index: Scalar, len: usize) -> Result<usize, Error> {
        let from_start = if index.to_int() < 0 { index.to_int() + len as i128 } else { index.to_int() };
        let found = usize::try_from(from_start).ok().filter(|&index| index < len);
        found.ok_or_else(|| invalid!("index {index} is out of range for an axis of length {len}"))
    }
}

impl Operator for Gather {
    fn name(&self) -> &str {
        "Gather"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [table, indices] = exactly(inputs)?;
        has_axis(table, self.axis)?;
        require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
        let shape = [&table.shape[..self.axis], &indices.shape, &table.shape[self.axis + 1..]].concat();
        Ok(vec![TensorType::new(table.dtype, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let [table, indices] = exactly(signature.inputs())?;
        let (outer, len, inner) = around(&table.shape, self.axis);
        let (slice_bytes, count, index_type) =
            (inner * table.dtype.size(), indices.shape.element_count(), indices.dtype);
        Ok(Evaluator::new(signature, move |io| {
            let table = array::<u8, _>(io.inputs[0], (outer, len, slice_bytes))?;
            let mut result = array_mut::<u8, _>(io.outputs[0], (outer, count, slice_bytes))?;
            for (position, mut slice) in result.axis_iter_mut(Axis(1)).enumerate() {
                let index = Self::resolve(Scalar::read(index_type, io.inputs[1], position), len)?;
                slice.assign(&table.index_axis(Axis(1), index));
            }
            Ok(())
        })
        .bytewise())
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (indices, gradient, shape) = (b.input(1), b.gradient(), b.input_shape(0));
        b.accumulate(0, |b, sum| {
            let count = b.shape_of(indices)?.element_count();
            let indices = b.reshape(indices, [count, 1])?;
            let slices =
                b.reshape(gradient, [&shape[..self.axis], &[count], &shape[self.axis + 1..]].concat())?;
            let slices = b.move_axis(slices, self.axis, 0)?;
            let order = Permutation::sorted_by_key(shape.len(), |axis| axis != self.axis);
            b.apply(Scatter::Slices { order, combine: Some(Function::Add) }, &[sum, indices, slices])
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let index_rank = signature.inputs()[1].shape.len();
        Some(match axis {
            _ if input == 1 => Reads::Same(self.axis + axis),
            _ if axis < self.axis => Reads::Same(axis),
            _ if axis == self.axis => Reads::All,
            _ => Reads::Same(axis + index_rank - 1),
        })
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
