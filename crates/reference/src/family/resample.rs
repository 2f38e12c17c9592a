//! Resampling one axis with fixed weights.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;

use serde::{Deserialize, Serialize};
use tensor::{Scalar, TensorType};

use crate::definition::Evaluate;
use crate::error::require;
use crate::number::{Real, with_float};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, has_axis, same_float, split_at_axis};
use crate::{Definition, Error};

/// A weighted sum of neighbours along an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resample {
    /// The axis.
    pub axis: usize,
    /// What each index of the output is made of.
    pub blends: Arc<[Blend]>,
}

impl Resample {
    /// The weight of a neighbour in Keys' cubic convolution with the coefficient `a`.
    pub fn cubic_weight(distance: f64, a: f64) -> f64 {
        match distance {
            ..=1.0 => (distance - 1.0) * ((a + 2.0) * distance * distance - distance - 1.0),
            ..2.0 => a * (distance - 1.0) * ((distance - 2.0) * (distance - 2.0)),
            _ => 0.0,
        }
    }

    fn run_as<T: Real>(&self, io: Operands<'_>) -> Result<(), Error> {
        let (_, len, inner) = split_at_axis(&io.inputs.types[0].shape, self.axis);
        let (input, output) = (elements::<T>(io.inputs.bytes[0])?, elements_mut::<T>(io.output.bytes)?);
        let weight = |weight: &Scalar| T::working(weight.to_f64());
        for (number, block) in output.chunks_exact_mut(self.blends.len() * inner).enumerate() {
            let source = &input[number * len * inner..][..len * inner];
            for (row, Blend { start, weights }) in block.chunks_exact_mut(inner).zip(&*self.blends) {
                let source = &source[start * inner..];
                match &weights[..] {
                    // Linear interpolation, in a loop that is vectorised.
                    [first, second] if inner > 1 => {
                        let (first, second) = (weight(first), weight(second));
                        for (element, (a, b)) in row.iter_mut().zip(source.iter().zip(&source[inner..])) {
                            *element = T::store(first * a.load() + second * b.load());
                        }
                    }
                    _ => {
                        for (column, element) in row.iter_mut().enumerate() {
                            let values = (0..).map(|tap| source[tap * inner + column].load());
                            *element = T::store(weights.iter().zip(values).map(|(w, x)| weight(w) * x).sum());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Definition for Resample {
    fn name(&self) -> &'static str {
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
}

impl Evaluate for Resample {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        with_float!(io.output.dtype, T => self.run_as::<T>(io))
    }
}
