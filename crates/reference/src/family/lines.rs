//! What ops share that work on each line of elements along one axis.

use alloc::vec;
use alloc::vec::Vec;

use tensor::TensorType;

use crate::Error;
use crate::definition::Plan;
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
pub(super) fn update_each(
    mut io: Operands<'_>,
    axis: usize,
    update: &dyn Fn(&mut [f64]),
) -> Result<(), Error> {
    let ((outer, len, inner), line) =
        (split_at_axis(io.output.shape, axis), elements_mut::<f64>(io.scratch)?);
    for block in 0..outer {
        for start in (block * len * inner..).take(inner) {
            for (index, value) in line.iter_mut().enumerate() {
                *value = io.output.float(start + index * inner);
            }
            update(line);
            for (index, &value) in line.iter().enumerate() {
                io.output.set(start + index * inner, value);
            }
        }
    }
    Ok(())
}
