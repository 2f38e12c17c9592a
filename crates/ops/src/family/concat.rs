//! Joining tensors along an axis.

use std::ops::Range;

use ir_core::TensorType;
use ndarray::Axis;
use regions::RegionMap;

use crate::cut::{TiledOp, within};
use crate::error::require;
use crate::rules::{around, has_axis, same_dtype};
use crate::{Backward, Error, Evaluator, InPlace, Operator, Signature, array, array_mut};

/// Joins its inputs along an axis. In place, their producers write straight into the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    /// The one axis on which the inputs may differ.
    pub axis: usize,
}

impl Operator for Concat {
    fn name(&self) -> &str {
        "Concat"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        same_dtype(inputs)?;
        let mut result = inputs[0].clone();
        let mut total: usize = 0;
        for &input in inputs {
            has_axis(input, self.axis)?;
            result.shape[self.axis] = input.shape[self.axis];
            require!(result == *input, "{} and {input} differ on another axis than {}", inputs[0], self.axis);
            total = total.saturating_add(input.shape[self.axis]);
        }
        result.shape[self.axis] = total;
        Ok(vec![result])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (rows, ..) = around(&signature.outputs()[0].shape, self.axis);
        Ok(Evaluator::new(signature, move |io| {
            let row_bytes = io.outputs[0].len() / rows;
            let mut result = array_mut::<u8, _>(io.outputs[0], (rows, row_bytes))?;
            let mut start = 0;
            for input in io.inputs {
                let width = input.len() / rows;
                result
                    .slice_axis_mut(Axis(1), (start..start + width).into())
                    .assign(&array(input, (rows, width))?);
                start += width;
            }
            Ok(())
        }))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (gradient, mut end) = (b.gradient(), 0);
        (0..b.inputs().len()).try_for_each(|input| {
            let run = end..end + b.input_shape(input)[self.axis];
            end = run.end;
            b.give(input, |b| b.slice(gradient, self.axis, run))
        })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let mut corner = vec![0; signature.outputs()[0].shape.len()];
        corner[self.axis] = signature.inputs()[..input].iter().map(|ty| ty.shape[self.axis]).sum();
        RegionMap::place(&signature.inputs()[input].shape, &signature.outputs()[0].shape, &corner).ok()
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let mut start = 0;
        let part = |ty: &&TensorType| {
            let mut taken = window.to_vec();
            taken[self.axis] = within(&window[self.axis], start, ty.shape[self.axis]);
            start += ty.shape[self.axis];
            taken
        };
        Some(TiledOp { op: (*self).into(), inputs: signature.inputs().iter().map(part).collect() })
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::View]
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        *signature.inputs()[0] == signature.outputs()[0]
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
