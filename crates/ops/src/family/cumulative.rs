//! Running totals along an axis.

use std::ops::{Add, Mul};

use ir_core::{DType, TensorId, TensorType};
use ndarray::Axis;
use regions::Reads;

use super::Function;
use crate::backward::Built;
use crate::error::require;
use crate::rules::{around, exactly, has_axis, same_float};
use crate::scalar::{Number, with_float, with_number};
use crate::{Backward, Builder, Error, Evaluator, InPlace, Operator, Signature, array_mut, maps};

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

fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    let gap = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-gap).exp().ln_1p()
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
        let dtype = signature.inputs()[0].dtype;
        Ok(match self.kind {
            CumulativeKind::Sum => with_number!(dtype, T => self.running::<T>(signature, Add::add)),
            CumulativeKind::Product => with_number!(dtype, T => self.running::<T>(signature, Mul::mul)),
            CumulativeKind::LogSumExp => with_float!(dtype, T => self.running::<T>(signature, log_add_exp)),
        })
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
    fn running<T: Number>(
        self,
        signature: &Signature<'_>,
        step: impl Fn(T::Wide, T::Wide) -> T::Wide + Send + Sync + 'static,
    ) -> Evaluator {
        let shape = around(&signature.inputs()[0].shape, self.axis);
        let evaluator = Evaluator::new(signature, move |io| {
            for mut line in array_mut::<T, _>(io.outputs[0], shape)?.lanes_mut(Axis(1)) {
                let mut elements = line.iter_mut();
                let Some(mut total) = elements.next().map(|first| first.widen()) else { continue };
                for element in elements {
                    total = step(total, element.widen());
                    *element = T::narrow(total);
                }
            }
            Ok(())
        });
        evaluator.updating(0)
    }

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
