//! Softmax and its logarithm.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use super::lines;
use crate::definition::{Evaluate, Plan};
use crate::operands::Operands;
use crate::{Definition, Error, math};

/// `exp(x)`, scaled so that it sums to one along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Softmax {
    /// The axis.
    pub axis: usize,
    /// Gives the logarithm instead.
    pub log: bool,
}

impl Definition for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "LogSoftmax" } else { "Softmax" }
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        lines::infer(inputs, self.axis)
    }
}

impl Evaluate for Softmax {
    fn plan(&self, inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(lines::plan(&inputs[0], self.axis))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        lines::update_each(io, self.axis, &|line| softmax(line, self.log))
    }
}

pub(super) fn softmax(line: &mut [f64], log: bool) {
    let largest = line.iter().fold(f64::NEG_INFINITY, |largest, &x| largest.max(x));
    // The largest term, 1, is summed separately, so that tiny terms are not rounded away.
    let (ones, rest) = line.iter().fold((0.0, 0.0), |(ones, rest), x| {
        let power = math::exp(x - largest);
        let whole = math::trunc(power);
        (ones + whole, rest + (power - whole))
    });
    let (total, log_total) = (ones + rest, math::ln_1p(ones - 1.0 + rest));
    for x in line {
        *x = if log { *x - largest - log_total } else { math::exp(*x - largest) / total };
    }
}
