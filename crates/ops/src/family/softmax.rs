//! Softmax and its logarithm.

use ir_core::TensorType;
use ndarray::ArrayViewMut1;
use regions::Reads;

use super::lanes;
use crate::{Backward, Error, Evaluator, Function, InPlace, Operator, ReduceKind, Signature, maps};

/// `exp(x)`, scaled so that it sums to one along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// The axis.
    pub axis: usize,
    /// Gives the logarithm instead.
    pub log: bool,
}

pub(super) fn softmax(mut line: ArrayViewMut1<'_, f64>, log: bool) {
    let largest = line.fold(f64::NEG_INFINITY, |largest, &x| largest.max(x));
    // The largest term, 1, is summed apart, or it would swallow the others when they are tiny.
    let (ones, rest) = line.fold((0.0, 0.0), |(ones, rest), x| {
        let power = (x - largest).exp();
        (ones + power.floor(), rest + power.fract())
    });
    let (total, log_total) = (ones + rest, f64::ln_1p(ones - 1.0 + rest));
    line.mapv_inplace(|x| if log { x - largest - log_total } else { (x - largest).exp() / total });
}

impl Operator for Softmax {
    fn name(&self) -> &str {
        if self.log { "LogSoftmax" } else { "Softmax" }
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        lanes::infer(inputs, self.axis)
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let log = self.log;
        Ok(lanes::evaluator(signature, self.axis, move |line| softmax(line, log)))
    }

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
