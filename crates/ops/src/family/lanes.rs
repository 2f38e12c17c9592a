//! What ops share that work on each line of elements along one axis.

use ir_core::TensorType;
use ndarray::{ArrayViewMut1, Axis, Zip};

use crate::rules::{around, exactly, has_axis, same_float};
use crate::scalar::{Number, with_float};
use crate::{Error, Evaluator, Signature, array_mut};

pub(super) fn infer(inputs: &[&TensorType], axis: usize) -> Result<Vec<TensorType>, Error> {
    let [input] = exactly(inputs)?;
    same_float(inputs)?;
    has_axis(input, axis)?;
    Ok(vec![input.clone()])
}

/// Applies `update` to each line, widened to `f64`.
pub(super) fn evaluator(
    signature: &Signature<'_>,
    axis: usize,
    update: impl Fn(ArrayViewMut1<'_, f64>) + Send + Sync + 'static,
) -> Evaluator {
    let (outer, len, inner) = around(&signature.inputs()[0].shape, axis);
    let evaluator = with_float!(signature.inputs()[0].dtype, T => Evaluator::new(signature, move |io| {
        let mut wide = array_mut::<f64, _>(io.scratch, len)?;
        Zip::from(array_mut::<T, _>(io.outputs[0], (outer, len, inner))?.lanes_mut(Axis(1))).for_each(|mut lane| {
            wide.zip_mut_with(&lane, |wide, value| *wide = value.widen());
            update(wide.view_mut());
            lane.zip_mut_with(&wide, |value, &wide| *value = T::narrow(wide));
        });
        Ok(())
    }));
    evaluator.updating(0).with_scratch(len.saturating_mul(size_of::<f64>()))
}
