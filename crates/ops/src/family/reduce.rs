//! Reductions over whole axes.

use ir_core::{DType, Layout, Permutation, TensorType};
use regions::Reads;

use super::Function;
use crate::error::{invalid, require};
use crate::rules::{exactly, has_axis};
use crate::{Backward, Builder, Error, Evaluator, Operator, ReductionAxes, Scalar, Signature, maps};

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceKind {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// Their product.
    Product,
    /// The largest.
    Max,
    /// The smallest.
    Min,
}

impl ReduceKind {
    /// What takes one more element into the running result.
    pub fn function(self) -> Function {
        match self {
            Self::Sum | Self::Mean => Function::Add,
            Self::Product => Function::Mul,
            Self::Max => Function::Max,
            Self::Min => Function::Min,
        }
    }

    /// The running result before any element.
    pub(crate) fn start(self, dtype: DType) -> Scalar {
        let bits = 8 * dtype.size();
        let (lowest, highest) = match dtype {
            DType::Bool => (Scalar::Int(0), Scalar::Int(1)),
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
                (Scalar::Int(0), Scalar::Int((1 << bits) - 1))
            }
            _ if dtype.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
            _ => (Scalar::Int(-1 << (bits - 1)), Scalar::Int((1 << (bits - 1)) - 1)),
        };
        match self {
            Self::Sum | Self::Mean if dtype.is_float() => Scalar::Float(0.0),
            Self::Sum | Self::Mean => Scalar::Int(0),
            Self::Product => Scalar::Int(1),
            Self::Max => lowest,
            Self::Min => highest,
        }
    }

    fn over(self, dtype: DType, mut elements: impl ExactSizeIterator<Item = Scalar>) -> Option<Scalar> {
        let count = Scalar::Int(elements.len() as i128);
        let step = self.function();
        let total =
            elements.try_fold(self.start(dtype), |total, element| step.at([total, element, element]))?;
        if self == Self::Mean { Function::Div.at([total, count, count]) } else { Some(total) }
    }
}

/// Combines the elements along some axes, which stay with length one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// How it combines them.
    pub kind: ReduceKind,
    /// The axes, ascending.
    pub axes: Vec<usize>,
}

impl Operator for Reduce {
    fn name(&self) -> &str {
        match self.kind {
            ReduceKind::Sum => "ReduceSum",
            ReduceKind::Mean => "ReduceMean",
            ReduceKind::Product => "ReduceProd",
            ReduceKind::Max => "ReduceMax",
            ReduceKind::Min => "ReduceMin",
        }
    }

    fn attributes(&self) -> String {
        format!("axes {:?}", self.axes)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        require!(
            self.axes.is_sorted_by(|a, b| a < b),
            "the axes {:?} must ascend, with none repeated",
            self.axes
        );
        let mut result = input.clone();
        for &axis in &self.axes {
            has_axis(input, axis)?;
            result.shape[axis] = 1;
        }
        Ok(vec![result])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (input, kind) = (signature.inputs()[0].clone(), self.kind);
        let reduced_last = Permutation::sorted_by_key(input.shape.len(), |axis| self.axes.contains(&axis));
        let grouped = Layout::dense(&input.shape)
            .transposed(&reduced_last)
            .ok_or_else(|| invalid!("{input} has other axes"))?;
        let group_len = self.axes.iter().map(|&axis| input.shape[axis]).product();
        let groups = signature.outputs()[0].shape.element_count();
        Ok(Evaluator::new(signature, move |io| {
            let mut elements =
                grouped.positions().map(|position| Scalar::read(input.dtype, io.inputs[0], position));
            for group in 0..groups {
                let value = kind.over(input.dtype, elements.by_ref().take(group_len));
                value.ok_or_else(|| invalid!("no integers have no mean"))?.write(
                    input.dtype,
                    io.outputs[0],
                    group,
                );
            }
            Ok(())
        }))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, y, gradient, shape) = (b.input(0), b.output(), b.gradient(), b.input_shape(0));
        let over = |b: &mut Builder<'_>, kind, x| b.reduce(kind, x, self.axes.iter().copied());
        b.give(0, |b| match self.kind {
            ReduceKind::Sum => b.expand(gradient, shape),
            ReduceKind::Mean => {
                let count: usize = self.axes.iter().map(|&axis| shape[axis]).product();
                let share = b.with_scalar(Function::Div, gradient, count as f64)?;
                b.expand(share, shape)
            }
            ReduceKind::Product => {
                let [factors, zeros] = b.without_zeros(x)?;
                let all = [over(b, ReduceKind::Product, factors)?, over(b, ReduceKind::Sum, zeros)?];
                let others = b.product_of_others(all, [factors, zeros])?;
                b.mul(gradient, others)
            }
            // Equal extremes share it evenly.
            ReduceKind::Max | ReduceKind::Min => {
                let winners = b.one_where_equal(x, y)?;
                let count = over(b, ReduceKind::Sum, winners)?;
                let share = b.div(gradient, count)?;
                b.mul(winners, share)
            }
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &self.axes))
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        *signature.inputs()[0] == signature.outputs()[0]
    }

    fn terms(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        let (input, mut axes) = (signature.inputs()[0], self.axes.clone());
        // A mean of integers is rounded, so it cannot be made of others.
        axes.retain(|_| self.kind != ReduceKind::Mean || input.dtype.is_float());
        axes.sort_by_key(|&axis| std::cmp::Reverse(input.shape[axis]));
        axes.into_iter().map(|axis| ReductionAxes { axes: vec![axis], merge: self.kind }).collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count() as u64
    }
}
