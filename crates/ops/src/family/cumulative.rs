//! Running totals along an axis.

use ir_core::{DType, TensorId, TensorType};
use regions::Reads;

use super::Function;
use crate::backward::Built;
use crate::error::require;
use crate::rules::{around, exactly, has_axis, same_float};
use crate::{Backward, Builder, Error, Evaluator, InPlace, Operator, Scalar, Signature, maps};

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

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, y, gradient) = (b.input(0), b.output(), b.gradient());
        b.give(0, |b| match self.kind {
            CumulativeKind::Sum => self.backwards(b, gradient),
            CumulativeKind::Product => self.product_gradient(b, x, gradient),
            // The sum of `gradient * exp(x - y)` over what follows is kept in logarithms, one sign at a time.
            CumulativeKind::LogSumExp => {
                let [gains, losses] = [1.0, -1.0].map(|sign| {
                    let signed = b.affine(gradient, sign, 0.0)?;
                    let logarithm =
                        b.apply(Function::Relu, &[signed]).and_then(|x| b.apply(Function::Log, &[x]))?;
                    let total = b.apply(Function::Sub, &[logarithm, y]).and_then(|x| self.backwards(b, x))?;
                    b.apply(Function::Add, &[x, total]).and_then(|x| b.apply(Function::Exp, &[x]))
                });
                b.apply(Function::Sub, &[gains?, losses?])
            }
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}

impl Cumulative {
    /// Each element combined with all those after it.
    fn backwards(self, b: &mut Builder<'_>, x: TensorId) -> Built {
        let reversed = b.reversed(x, self.axis)?;
        let totals = b.apply(self, &[reversed])?;
        b.reversed(totals, self.axis)
    }

    /// An element counts in the totals that follow it, as long as they have no zero but its own.
    fn product_gradient(self, b: &mut Builder<'_>, x: TensorId, gradient: TensorId) -> Built {
        let sum = Self { kind: CumulativeKind::Sum, ..self };
        let [factors, zeros] = b.without_zeros(x)?;
        let (products, counts) = (b.apply(self, &[factors])?, b.apply(sum, &[zeros])?);
        let terms = b.mul(gradient, products)?;
        let [with_no_zero, with_one] = [0.0, 1.0].map(|count| {
            let counted = b.with_scalar(Function::Equal, counts, count)?;
            b.only_where(counted, terms, 0.0).and_then(|terms| sum.backwards(b, terms))
        });
        let is_not_zero = b.with_scalar(Function::Equal, zeros, 0.0)?;
        let totals = b.apply(Function::Select, &[is_not_zero, with_no_zero?, with_one?])?;
        b.div(totals, factors)
    }
}
