//! Reductions over whole axes.

use reference::{Function, Reduce, ReduceKind};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Backward, Builder, Error, Operator, ReductionAxes, Signature, maps};

impl Operator for Reduce {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, y, gradient, shape) = (b.input(0), b.output(), b.gradient(), b.input_shape(0));
        let over = |b: &mut Builder<'_>, kind, x| b.reduce(kind, x, self.axes.iter().copied());
        b.give(0, |b| match self.kind {
            ReduceKind::Sum => b.expand(gradient, shape),
            ReduceKind::Mean => {
                let share =
                    b.with_size(Function::Div, gradient, shape.select(self.axes.iter().copied()).total())?;
                b.expand(share, shape)
            }
            ReduceKind::Product => {
                let [factors, zeros] = b.without_zeros(x)?;
                let all = [over(b, ReduceKind::Product, factors)?, over(b, ReduceKind::Sum, zeros)?];
                let others = b.product_of_others(all, [factors, zeros])?;
                b.mul(gradient, others)
            }
            // Tied elements share the gradient evenly.
            ReduceKind::Max | ReduceKind::Min => {
                let is_extreme = b.one_where_equal(x, y)?;
                let count = over(b, ReduceKind::Sum, is_extreme)?;
                let share = b.div(gradient, count)?;
                b.mul(is_extreme, share)
            }
            _ => Err(Error::Unsupported(format!("the gradient of {}", self.name()))),
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &self.axes))
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        *signature.inputs()[0] == signature.outputs()[0]
    }

    fn reduction_axes(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        let (input, mut axes) = (signature.inputs()[0], self.axes.clone());
        // A mean of integers is rounded, so it cannot be computed from partial means.
        // Nor is it divided by a count that varies.
        axes.retain(|_| {
            self.kind != ReduceKind::Mean
                || (input.dtype.is_float() && !self.axes.iter().any(|&axis| input.shape.varies(axis)))
        });
        axes.sort_by_key(|&axis| std::cmp::Reverse(input.shape[axis]));
        axes.into_iter().map(|axis| ReductionAxes { axes: vec![axis], merge: self.kind }).collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count() as u64
    }
}
