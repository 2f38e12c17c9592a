//! Layer norm and RMS norm.

use ir_core::TensorType;
use regions::Reads;

use super::{lanes, norm_gradient};
use crate::{Backward, Error, Evaluator, InPlace, Operator, Scalar, Signature, maps};

/// `x / sqrt(mean(x * x) + epsilon)` along an axis.
///
/// A scale and a bias are a separate `Mul` and `Add`, which a back end fuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Norm {
    /// The axis.
    pub axis: usize,
    /// Subtracts the mean first, as layer norm does and RMS norm does not.
    pub centred: bool,
    /// Keeps the divisor away from zero.
    pub epsilon: Scalar,
}

impl Operator for Norm {
    fn name(&self) -> &str {
        if self.centred { "LayerNorm" } else { "RmsNorm" }
    }

    fn attributes(&self) -> String {
        format!("axis {}, epsilon {}", self.axis, self.epsilon)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        lanes::infer(inputs, self.axis)
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let Self { axis, centred, epsilon } = *self;
        Ok(lanes::evaluator(signature, axis, move |mut line| {
            let len = line.len() as f64;
            if centred {
                line -= line.sum() / len;
            }
            line /= (line.fold(0.0, |total, x| total + x * x) / len + epsilon.to_f64()).sqrt();
        }))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let tensors = [b.input(0), b.output(), b.gradient()];
        b.give(0, |b| norm_gradient::of_input(b, *self, tensors))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}
