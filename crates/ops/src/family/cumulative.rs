//! Running totals along an axis.

use ir_core::TensorId;
use reference::{Cumulative, CumulativeKind, Function};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, InPlace, Operator, Signature, maps};

impl Operator for Cumulative {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, y, gradient) = (b.input(0), b.output(), b.gradient());
        b.give(0, |b| match self.kind {
            CumulativeKind::Sum => reverse_scan(*self, b, gradient),
            CumulativeKind::Product => product_gradient(*self, b, x, gradient),
            // The sum of `gradient * exp(x - y)` over what follows is kept in logarithms, one sign at a time.
            CumulativeKind::LogSumExp => {
                let [gains, losses] = [1.0, -1.0].map(|sign| {
                    let signed = b.affine(gradient, sign, 0.0)?;
                    let logarithm =
                        b.apply(Function::Relu, &[signed]).and_then(|x| b.apply(Function::Log, &[x]))?;
                    let total =
                        b.apply(Function::Sub, &[logarithm, y]).and_then(|x| reverse_scan(*self, b, x))?;
                    b.apply(Function::Add, &[x, total]).and_then(|x| b.apply(Function::Exp, &[x]))
                });
                b.apply(Function::Sub, &[gains?, losses?])
            }
            _ => Err(Error::Unsupported(format!("the gradient of {}", self.name()))),
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}

/// Each element combined with all those after it.
fn reverse_scan(op: Cumulative, b: &mut Builder<'_>, x: TensorId) -> Built {
    let reversed = b.reversed(x, op.axis)?;
    let totals = b.apply(op, &[reversed])?;
    b.reversed(totals, op.axis)
}

/// An element counts in the totals that follow it, as long as they have no zero but its own.
fn product_gradient(op: Cumulative, b: &mut Builder<'_>, x: TensorId, gradient: TensorId) -> Built {
    let sum = Cumulative { kind: CumulativeKind::Sum, ..op };
    let [factors, zeros] = b.without_zeros(x)?;
    let (products, counts) = (b.apply(op, &[factors])?, b.apply(sum, &[zeros])?);
    let terms = b.mul(gradient, products)?;
    let [with_no_zero, with_one] = [0.0, 1.0].map(|count| {
        let counted = b.with_scalar(Function::Equal, counts, count)?;
        b.only_where(counted, terms, 0.0).and_then(|terms| reverse_scan(sum, b, terms))
    });
    let is_not_zero = b.with_scalar(Function::Equal, zeros, 0.0)?;
    let totals = b.apply(Function::Select, &[is_not_zero, with_no_zero?, with_one?])?;
    b.div(totals, factors)
}
