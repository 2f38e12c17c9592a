//! Running totals along an axis.

use ir_core::{DType, TensorType};
use regions::Reads;

use super::Function;
use crate::error::require;
use crate::rules::{around, exactly, has_axis, same_float};
use crate::{Error, Evaluator, InPlace, Operator, Scalar, Signature, maps};

/// What a running total is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CumulativeKind {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The logarithm of the sum of the exponentials.
    LogSumExp,
}

impl CumulativeKind {
    fn step(self, total: Scalar, next: Scalar) -> Scalar {
        let function = match self {
            Self::Sum => Function::Add,
            Self::Product => Function::Mul,
            Self::LogSumExp => {
                let (a, b) = (total.to_f64(), next.to_f64());
                // Equal infinities have no difference.
                let gap = if a == b { 0.0 } else { (a - b).abs() };
                return Scalar::Float(a.max(b) + (-gap).exp().ln_1p());
            }
        };
        function.at([total, next, next]).unwrap_or(total)
    }
}

/// Each element combined with all those before it along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cumulative {
    /// How they are combined.
    pub kind: CumulativeKind,
    /// The axis.
    pub axis: usize,
}

impl Operator for Cumulative {
    fn name(&self) -> &str {
        match self.kind {
            CumulativeKind::Sum => "CumSum",
            CumulativeKind::Product => "CumProd",
            CumulativeKind::LogSumExp => "LogCumSumExp",
        }
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        has_axis(input, self.axis)?;
        require!(input.dtype != DType::Bool, "it takes numbers, not {}", input.dtype);
        if self.kind == CumulativeKind::LogSumExp {
            same_float(inputs)?;
        }
        Ok(vec![input.clone()])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (kind, dtype) = (self.kind, signature.inputs()[0].dtype);
        let (outer, len, inner) = around(&signature.inputs()[0].shape, self.axis);
        let evaluator = Evaluator::new(signature, move |io| {
            for first in (0..outer * inner).map(|line| line / inner * len * inner + line % inner) {
                let mut total = Scalar::read(dtype, io.outputs[0], first);
                for position in (1..len).map(|index| first + index * inner) {
                    total = kind.step(total, Scalar::read(dtype, io.outputs[0], position));
                    total.write(dtype, io.outputs[0], position);
                }
            }
            Ok(())
        });
        Ok(evaluator.updating(0).bytewise())
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}
