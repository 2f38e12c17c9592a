//! Resampling one axis with fixed weights.

use std::ops::Range;
use std::sync::Arc;

use ir_core::TensorType;
use regions::Reads;

use crate::cut::TiledOp;
use crate::error::require;
use crate::evaluator::{elements, elements_mut};
use crate::rules::{around, exactly, has_axis, same_float};
use crate::scalar::{Real, with_float};
use crate::{Backward, Error, Evaluator, Operator, Scalar, Signature, maps};

/// The longest axis that a gradient is resampled to. Each index of it has a blend in memory.
const MAX_BLENDS: usize = 1 << 24;

/// A weighted sum of neighbours along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blend {
    /// The index of the first.
    pub start: usize,
    /// A weight for each.
    pub weights: Vec<Scalar>,
}

impl Blend {
    /// The indices that it reads.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start.saturating_add(self.weights.len())
    }
}

/// Multiplies one axis by a banded matrix. A linear or cubic resize is one of these for each axis that changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resample {
    /// The axis.
    pub axis: usize,
    /// What each index of the output is made of.
    pub blends: Arc<[Blend]>,
}

/// The weight of a neighbour in Keys' cubic convolution with the coefficient `a`.
pub(crate) fn cubic_weight(distance: f64, a: f64) -> f64 {
    match distance {
        ..=1.0 => (distance - 1.0) * ((a + 2.0) * distance * distance - distance - 1.0),
        ..2.0 => a * (distance - 1.0) * (distance - 2.0).powi(2),
        _ => 0.0,
    }
}

impl Resample {
    fn evaluator_for<T: Real>(&self, signature: &Signature<'_>) -> Evaluator {
        let (_, len, inner) = around(&signature.inputs()[0].shape, self.axis);
        let weights =
            |blend: &Blend| blend.weights.iter().map(|weight| T::working(weight.to_f64())).collect();
        let blends: Vec<(usize, Vec<T::Working>)> =
            self.blends.iter().map(|blend| (blend.start, weights(blend))).collect();
        Evaluator::new(signature, move |io| {
            let (input, output) = (elements::<T>(io.inputs[0])?, elements_mut::<T>(io.outputs[0])?);
            for (number, block) in output.chunks_exact_mut(blends.len() * inner).enumerate() {
                let source = &input[number * len * inner..][..len * inner];
                for (row, (start, weights)) in block.chunks_exact_mut(inner).zip(&blends) {
                    let source = &source[start * inner..];
                    match weights[..] {
                        // Linear interpolation, in a loop that is vectorised.
                        [first, second] if inner > 1 => {
                            for (element, (a, b)) in row.iter_mut().zip(source.iter().zip(&source[inner..])) {
                                *element = T::store(first * a.load() + second * b.load());
                            }
                        }
                        _ => {
                            for (column, element) in row.iter_mut().enumerate() {
                                let terms = weights.iter().enumerate();
                                let terms =
                                    terms.map(|(tap, &weight)| weight * source[tap * inner + column].load());
                                *element = T::store(terms.sum());
                            }
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

impl Operator for Resample {
    fn name(&self) -> &str {
        "Resample"
    }

    fn attributes(&self) -> String {
        format!("axis {} to {}", self.axis, self.blends.len())
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        has_axis(input, self.axis)?;
        require!(
            self.blends.iter().all(|blend| blend.range().end <= input.shape[self.axis]),
            "it reads beyond axis {} of {input}",
            self.axis
        );
        let dtype = same_float(inputs)?;
        let mut shape = input.shape.clone();
        shape[self.axis] = self.blends.len();
        Ok(vec![TensorType::new(dtype, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.inputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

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

    fn piece(&self, _signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let kept = &self.blends[window[self.axis].clone()];
        let start = kept.iter().map(|blend| blend.start).min()?;
        let mut taken = window.to_vec();
        taken[self.axis] = start..kept.iter().map(|blend| blend.range().end).max()?;
        let blends = kept.iter().map(|blend| Blend { start: blend.start - start, ..blend.clone() }).collect();
        Some(TiledOp { op: Self { axis: self.axis, blends }.into(), inputs: vec![taken] })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let (outer, _, inner) = around(&signature.inputs()[0].shape, self.axis);
        let taps: usize = self.blends.iter().map(|blend| blend.weights.len()).sum();
        ((outer * inner) as u64).saturating_mul(2 * taps as u64)
    }
}
