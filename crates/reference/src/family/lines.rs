//! What ops share that work on each line of elements along one axis.

use alloc::vec;
use alloc::vec::Vec;

use tensor::TensorType;

use crate::Error;
use crate::definition::Plan;
use crate::number::{Real, with_float};
use crate::operands::{Operands, elements_mut};
use crate::shapes::{exactly, has_axis, same_float, split_at_axis};

pub(super) fn infer(inputs: &[&TensorType], axis: usize) -> Result<Vec<TensorType>, Error> {
    let [input] = exactly(inputs)?;
    same_float(inputs)?;
    has_axis(input, axis)?;
    Ok(vec![input.clone()])
}

pub(super) fn plan(input: &TensorType, axis: usize) -> Plan {
    Plan::with_floats(input.shape[axis]).updating(0)
}

/// Applies `update` to each line of the output, widened to `f64`.
pub(super) fn update_each(io: Operands<'_>, axis: usize, update: &dyn Fn(&mut [f64])) -> Result<(), Error> {
    let ((.., inner), line) = (split_at_axis(io.output.shape, axis), elements_mut::<f64>(io.scratch)?);
    with_float!(io.output.dtype, T => update_as::<T>(elements_mut(io.output.bytes)?, inner, line, update));
    Ok(())
}

fn update_as<T: Real>(values: &mut [T], inner: usize, line: &mut [f64], update: &dyn Fn(&mut [f64])) {
    for block in values.chunks_exact_mut(line.len() * inner) {
        for column in 0..inner {
            for (index, value) in line.iter_mut().enumerate() {
                *value = block[index * inner + column].widen();
            }
            update(line);
            for (index, &value) in line.iter().enumerate() {
                block[index * inner + column] = T::narrow(value);
            }
        }
    }
}
