//! Resampling one axis with fixed weights.

use std::ops::Range;

use ir_core::Scalar;
use reference::shapes::split_at_axis;
use reference::{Blend, Resample};
use regions::{IndexBox, Reads};

use super::forward::forward_to_reference;
use crate::error::require;
use crate::{Backward, Error, Operator, Signature, TiledOp, maps};

/// The longest axis that a gradient is resampled to. Each index of it has a blend in memory.
const MAX_BLENDS: usize = 1 << 24;

impl Operator for Resample {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let len = b.input_shape(0)[self.axis];
        require!(len <= MAX_BLENDS, "its gradient has an axis of {len}, and the limit is {MAX_BLENDS}");
        let mut blends = vec![Blend { start: 0, weights: Vec::new() }; len];
        for (output, blend) in self.blends.iter().enumerate() {
            for (transposed, &weight) in blends[blend.range()].iter_mut().zip(&blend.weights) {
                if transposed.weights.is_empty() {
                    transposed.start = output;
                }
                transposed.weights.resize(output - transposed.start, Scalar::Float(0.0));
                transposed.weights.push(weight);
            }
        }
        let gradient = b.gradient();
        b.give(0, |b| b.apply(Self { axis: self.axis, blends: blends.into() }, &[gradient]))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn tile(&self, _signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let kept = &self.blends[window[self.axis].clone()];
        let start = kept.iter().map(|blend| blend.start).min()?;
        let mut taken = IndexBox::from(window);
        taken[self.axis] = start..kept.iter().map(|blend| blend.range().end).max()?;
        let blends = kept.iter().map(|blend| Blend { start: blend.start - start, ..blend.clone() }).collect();
        Some(TiledOp { op: Self { axis: self.axis, blends }.into(), inputs: vec![taken] })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let (outer, _, inner) = split_at_axis(&signature.inputs()[0].shape, self.axis);
        let taps: usize = self.blends.iter().map(|blend| blend.weights.len()).sum();
        ((outer * inner) as u64).saturating_mul(2 * taps as u64)
    }
}
