//! Pools over a sliding window.

use std::ops::Range;

use ir_core::{Shape, TensorId, TensorType};
use reference::shapes::joined;
use reference::{Function, MaxPoolIndices, Pool, PoolKind, Unpool, Window};
use regions::{IndexBox, Reads};

use super::conv::transposed_conv;
use super::forward::forward_to_reference;
use super::window;
use crate::{Backward, Builder, Error, Operator, Signature, TiledOp};

impl Operator for Pool {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, gradient, shape) = (b.input(0), b.gradient(), b.input_shape(0));
        b.give(0, |b| {
            let result = b.shape_of(gradient)?;
            if result.contains(&0) {
                return b.zeros_like(x);
            }
            if self.kind == PoolKind::Max {
                let indices = b.apply(MaxPoolIndices(self.clone()), &[x])?;
                return b.apply(
                    Unpool { windows: self.windows.clone(), lens: shape.select(2..shape.len()) },
                    &[gradient, indices],
                );
            }
            // An average is a depthwise convolution by ones, divided by a count along each axis.
            let (mut shares, input) = (gradient, b.ty(x)?);
            for axis in 2..shape.len() {
                // A window that is all padding has nothing to pass its gradient to.
                let divisors = b.pool_divisors(self, &input, axis)?;
                shares = b
                    .with_scalar(Function::Max, divisors, 1.0)
                    .and_then(|divisors| b.div(shares, divisors))?;
            }
            let ones = b.pool_weights(self, &input)?;
            let all = b.apply(transposed_conv(&self.windows, shape[1], &result, &shape), &[shares, ones])?;
            b.truncate(all, &shape, Vec::new())
        })
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis < 2 { Reads::Same(axis) } else { window::reads(&self.windows[axis - 2], axis) })
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let (source, result) = (&signature.inputs()[0].shape, &signature.outputs()[0].shape);
        let (mut op, mut taken) = (self.clone(), IndexBox::full(source));
        taken[..2].clone_from_slice(&window[..2]);
        for axis in (2..source.len()).filter(|&axis| window[axis].len() < result[axis]) {
            (taken[axis], op.windows[axis - 2]) =
                window::tile(&self.windows[axis - 2], &window[axis], &source.extent(axis));
        }
        Some(TiledOp { op: op.into(), inputs: vec![taken] })
    }

    fn is_identity(&self, _signature: &Signature<'_>) -> bool {
        self.windows.iter().all(|&window| window == Window::new(1))
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let count = signature.outputs()[0].shape.element_count() as u64;
        self.windows.iter().fold(count, |flops, window| flops.saturating_mul(window.size as u64))
    }
}

impl Builder<'_> {
    /// What an average pool divides by, as a constant that broadcasts to its result.
    pub fn pool_counts(&mut self, pool: &Pool, input: &TensorType) -> Result<TensorId, Error> {
        (3..input.shape.len()).try_fold(self.pool_divisors(pool, input, 2)?, |counts, axis| {
            self.pool_divisors(pool, input, axis).and_then(|more| self.mul(counts, more))
        })
    }

    /// The same along one axis of its input.
    fn pool_divisors(&mut self, pool: &Pool, input: &TensorType, axis: usize) -> Result<TensorId, Error> {
        let (window, len) = (pool.windows[axis - 2], input.shape[axis]);
        if input.shape.varies(axis) {
            return self.varying_divisors(pool, input, axis);
        }
        let along = joined(&[pool.output_len(&window, len)?], &vec![1; input.shape.len() - axis - 1]);
        self.table(input.dtype, along, |position| pool.divisor(window, position, len) as f64)
    }

    /// Counts the taps of each position that lie before the end that the axis has in a run.
    fn varying_divisors(&mut self, pool: &Pool, input: &TensorType, axis: usize) -> Result<TensorId, Error> {
        let (window, positions) = (pool.windows[axis - 2], pool.infer(&[input])?[0].shape.extent(axis));
        let (start, after) =
            if pool.kind == PoolKind::AverageWithPadding { (0, window.after) } else { (window.before, 0) };
        let starts = self.counting(Shape::from(positions.clone()).then([1]), window.stride)?;
        let taps = self
            .counting([window.size], window.dilation)
            .and_then(|taps| self.apply(Function::Add, &[starts, taps]))?;
        let first = self.size_value(start.into())?;
        let end = input.shape.size(axis) + (window.before + after) as i64;
        let tests =
            [self.apply(Function::LessOrEqual, &[first, taps])?, self.with_size(Function::Less, taps, end)?];
        let counted =
            self.apply(Function::And, &tests).and_then(|inside| self.convert(inside, input.dtype))?;
        let counts = self.reduce(reference::ReduceKind::Sum, counted, [1])?;
        self.reshape(counts, Shape::from(positions).then(vec![1; input.shape.len() - axis - 1]))
    }

    /// The sum of each of a pool's windows, as a depthwise convolution by ones.
    pub fn pool_sums(&mut self, pool: &Pool, x: TensorId) -> Result<TensorId, Error> {
        let ty = self.ty(x)?;
        let pooled = pool.infer(&[&ty])?.remove(0).shape;
        if pooled.contains(&0) || ty.shape.contains(&0) {
            return self.filled(ty.dtype, pooled, 0.0);
        }
        let ones = self.pool_weights(pool, &ty)?;
        let mut conv = pool.summing_conv(&ty.shape)?;
        for (axis, (own, given)) in (2..).zip(conv.windows.iter_mut().zip(&pool.windows)) {
            let rounding = if pool.ceil_mode { given.stride - 1 } else { 0 };
            own.slack = if ty.shape.varies(axis) {
                (given.after + rounding) as isize - own.after as isize
            } else {
                0
            };
        }
        self.apply(conv, &[x, ones]).and_then(|sums| self.truncate(sums, &pooled, Vec::new()))
    }

    fn pool_weights(&mut self, pool: &Pool, input: &TensorType) -> Result<TensorId, Error> {
        let taps: Shape = pool.windows.iter().map(|window| window.size).collect();
        self.filled(input.dtype, joined(&[input.shape[1], 1], &taps), 1.0)
    }
}
