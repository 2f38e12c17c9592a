//! Layer norm and RMS norm.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use tensor::{Scalar, TensorType};

use super::lines;
use crate::definition::{Evaluate, Plan};
use crate::number::{Real, with_float};
use crate::operands::{Input, Operands};
use crate::shapes::split_at_axis;
use crate::{Definition, Error, math};

/// `x / sqrt(mean(x * x) + epsilon)` along an axis.
///
/// A scale and a bias are a separate `Mul` and `Add`, which a back end fuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Norm {
    /// The axis.
    pub axis: usize,
    /// Subtracts the mean first, as layer norm does and RMS norm does not.
    pub centred: bool,
    /// Keeps the divisor away from zero.
    pub epsilon: Scalar,
}

impl Definition for Norm {
    fn name(&self) -> &'static str {
        if self.centred { "LayerNorm" } else { "RmsNorm" }
    }

    fn attributes(&self) -> String {
        format!("axis {}, epsilon {}", self.axis, self.epsilon)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        lines::infer(inputs, self.axis)
    }
}

impl Evaluate for Norm {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(lines::plan(&inputs[0], self.axis))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        lines::update_each(io, self.axis, &|line| {
            let len = line.len() as f64;
            // The second round takes away what the first mean was rounded by, so a constant line gives zeros.
            for _ in 0..if self.centred { 2 } else { 0 } {
                let mean = unrolled_sum(line) / len;
                line.iter_mut().for_each(|x| *x -= mean);
            }
            let divisor =
                math::sqrt(line.iter().fold(0.0, |total, x| total + x * x) / len + self.epsilon.to_f64());
            line.iter_mut().for_each(|x| *x /= divisor);
        })
    }
}

/// A sum with eight accumulators, which vectorises and rounds less than a serial one.
fn unrolled_sum(values: &[f64]) -> f64 {
    let ((chunks, rest), mut sums) = (values.as_chunks::<8>(), [0.0; 8]);
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value);
    }
    let total = (0..4).fold(0.0, |total, lane| total + (sums[lane] + sums[lane + 4]));
    rest.iter().fold(total, |total, value| total + value)
}

/// What a [`Norm`] multiplies each line by. Its axis stays, with length one.
///
/// It is all that the norm's gradient needs of its input, so the norm can still run in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NormScale(pub Norm);

impl Definition for NormScale {
    fn name(&self) -> &'static str {
        if self.0.centred { "LayerNormScale" } else { "RmsNormScale" }
    }

    fn attributes(&self) -> String {
        self.0.attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let mut result = self.0.infer(inputs)?;
        result[0].shape[self.0.axis] = 1;
        Ok(result)
    }
}

impl Evaluate for NormScale {
    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let (Norm { axis, centred, epsilon }, input) = (self.0, io.inputs.get(0));
        let (outer, len, inner) = split_at_axis(input.shape, axis);
        for block in 0..outer {
            for column in 0..inner {
                let start = block * len * inner + column;
                let variance =
                    with_float!(input.dtype, T => variance::<T>(input, start, inner, len, centred));
                io.output.set(block * inner + column, math::sqrt(variance + epsilon.to_f64()).recip());
            }
        }
        Ok(())
    }
}

/// The mean square of a line, about its mean if it is `centred`.
fn variance<T: Real>(input: Input<'_>, start: usize, stride: usize, len: usize, centred: bool) -> f64 {
    let line = || input.line::<T>(start, stride, len);
    let mean = if centred { line().fold(0.0, |sum, x| sum + x) / len as f64 } else { 0.0 };
    line().fold(0.0, |sum, x| sum + (x - mean) * (x - mean)) / len as f64
}
