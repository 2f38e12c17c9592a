//! Softmax and its logarithm.

use reference::{Function, ReduceKind, Softmax};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Backward, Error, InPlace, Operator, Signature, maps};

impl Operator for Softmax {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (y, gradient) = (b.output(), b.gradient());
        b.give(0, |b| {
            let weighted = if self.log { gradient } else { b.mul(gradient, y)? };
            let total = b.reduce(ReduceKind::Sum, weighted, [self.axis])?;
            if self.log {
                let share = b.apply(Function::Exp, &[y]).and_then(|weights| b.mul(weights, total))?;
                return b.apply(Function::Sub, &[gradient, share]);
            }
            b.apply(Function::Sub, &[gradient, total]).and_then(|excess| b.mul(y, excess))
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}
