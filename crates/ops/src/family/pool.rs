//! Pools over a sliding window.

use std::cmp::Ordering;
use std::ops::Range;

use ir_core::{Shape, TensorId, TensorType};
use ndarray::Zip;
use regions::Reads;

use super::function::extreme;
use super::window::{self, Window, overlaps, three};
use crate::cut::TiledOp;
use crate::error::require;
use crate::rules::{exactly, joined, same_float};
use crate::scalar::{Number, with_number};
use crate::{
    Backward, Builder, Conv, Error, Evaluator, Function, MaxPoolIndices, Operator, Signature, Unpool, array,
    array_mut,
};

/// A window may lie mostly in the padding, but every tap takes time.
const MAX_EXCESS_TAPS: usize = 1 << 20;

/// What a pool makes of the elements under its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolKind {
    /// The largest. Padding is left out.
    Max,
    /// The mean. Padding is left out.
    Average,
    /// The mean, with padding counted as zeros.
    AverageWithPadding,
}

/// Pools each channel of `[batch, channels, ..]` on its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    /// What it computes.
    pub kind: PoolKind,
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Keeps a last position that overhangs the padding, unless it starts beyond the input.
    pub overhang: bool,
}

impl Pool {
    fn output_len(&self, window: &Window, len: usize) -> Result<usize, Error> {
        let slack = if self.overhang { window.stride - 1 } else { 0 };
        let last = window.travel(len + slack)? / window.stride;
        Ok(if self.overhang && last * window.stride >= len + window.before { last } else { last + 1 })
    }

    /// How many taps an average at this position is divided by, along one axis.
    fn divisor(kind: PoolKind, window: Window, position: usize, len: usize) -> usize {
        let counted = match kind {
            PoolKind::AverageWithPadding => 0..window.before + len + window.after,
            _ => window.before..window.before + len,
        };
        (0..window.size)
            .filter(|tap| counted.contains(&(position * window.stride + tap * window.dilation)))
            .count()
    }

    /// What an average is divided by along one axis of the input's shape, so that it broadcasts to the result.
    pub fn divisors(&self, b: &mut Builder<'_>, input: &TensorType, axis: usize) -> Result<TensorId, Error> {
        let (window, len) = (self.windows[axis - 2], input.shape[axis]);
        let along = joined(&[self.output_len(&window, len)?], &vec![1; input.shape.len() - axis - 1]);
        b.table(input.dtype, along, |position| Self::divisor(self.kind, window, position, len) as f64)
    }

    /// The sum of each window, as a depthwise convolution by ones.
    pub fn sums(&self, b: &mut Builder<'_>, x: TensorId) -> Result<TensorId, Error> {
        let ty = b.ty(x)?;
        let pooled = self.infer(&[&ty])?.remove(0).shape;
        if pooled.contains(&0) || ty.shape.contains(&0) {
            return b.filled(ty.dtype, pooled, 0.0);
        }
        let mut windows = self.windows.clone();
        for (axis, window) in (2..).zip(&mut windows) {
            let covered = (pooled[axis] - 1) * window.stride + window.extent();
            window.after = covered.saturating_sub(window.before + ty.shape[axis]);
        }
        let ones = self.ones(b, &ty)?;
        b.apply(Conv { windows, groups: ty.shape[1], transposed: None }, &[x, ones])
    }

    fn ones(&self, b: &mut Builder<'_>, input: &TensorType) -> Result<TensorId, Error> {
        let taps: Shape = self.windows.iter().map(|window| window.size).collect();
        b.filled(input.dtype, joined(&[input.shape[1], 1], &taps), 1.0)
    }

    fn evaluator_for<T: Number>(&self, signature: &Signature<'_>) -> Evaluator {
        let (input, output) = (&signature.inputs()[0].shape, &signature.outputs()[0].shape);
        let (planes, lens, positions) = (input[0] * input[1], three(&input[2..], 1), three(&output[2..], 1));
        let (kind, windows) = (self.kind, three(&self.windows, Window::new(1)));
        let lowest = super::ReduceKind::Max.start(T::DTYPE).to_f64();
        Evaluator::new(signature, move |io| {
            let input = array::<T, _>(io.inputs[0], (planes, lens[0], lens[1], lens[2]))?;
            let mut output =
                array_mut::<T, _>(io.outputs[0], (planes, positions[0], positions[1], positions[2]))?;
            let mut totals = array_mut::<f64, _>(io.scratch, positions)?;
            for (source, mut result) in input.outer_iter().zip(output.outer_iter_mut()) {
                totals.fill(if kind == PoolKind::Max { lowest } else { 0.0 });
                for (_, at, met) in overlaps(windows, positions, lens) {
                    let block = Zip::from(totals.slice_each_axis_mut(|axis| at[axis.axis.index()]))
                        .and(source.slice_each_axis(|axis| met[axis.axis.index()]));
                    block.for_each(|total, value| match kind {
                        PoolKind::Max => {
                            *total = extreme((*total).into(), value.to_scalar(), Ordering::Greater).to_f64()
                        }
                        _ => *total += value.to_scalar().to_f64(),
                    });
                }
                Zip::indexed(&mut result).and(&totals).for_each(|at, element, &total| {
                    let at: [usize; 3] = at.into();
                    let taps =
                        (0..3).map(|axis| Self::divisor(kind, windows[axis], at[axis], lens[axis]) as f64);
                    let value = if kind == PoolKind::Max { total } else { total / taps.product::<f64>() };
                    *element = T::from_scalar(value.into());
                });
            }
            Ok(())
        })
        .with_scratch(positions.iter().product::<usize>().saturating_mul(size_of::<f64>()))
    }
}

impl Operator for Pool {
    fn name(&self) -> &str {
        if self.kind == PoolKind::Max { "MaxPool" } else { "AveragePool" }
    }

    fn attributes(&self) -> String {
        let padding = if self.kind == PoolKind::AverageWithPadding { ", counts padding" } else { "" };
        format!(
            "{}{padding}{}",
            window::describe(&self.windows),
            if self.overhang { ", overhang" } else { "" }
        )
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input] = exactly(inputs)?;
        window::check_spatial(&self.windows, &input.shape)?;
        let taps = self.windows.iter().map(|window| window.size).collect::<Shape>().element_count();
        require!(
            taps <= MAX_EXCESS_TAPS.saturating_add(input.shape.element_count()),
            "a window of {taps} elements is far larger than {input}; the limit is {MAX_EXCESS_TAPS} more than that has"
        );
        // The largest of small integers is exact in the `f64` that it is kept in.
        if self.kind != PoolKind::Max || input.dtype.size() == 8 {
            same_float(inputs)?;
        }
        let lens =
            self.windows.iter().zip(&input.shape[2..]).map(|(window, &len)| self.output_len(window, len));
        Ok(vec![TensorType::new(
            input.dtype,
            joined(&input.shape[..2], &lens.collect::<Result<Shape, _>>()?),
        )])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_number!(signature.outputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, gradient, shape) = (b.input(0), b.gradient(), b.input_shape(0));
        b.give(0, |b| {
            let result = b.shape_of(gradient)?;
            if result.contains(&0) {
                return b.zeros_like(x);
            }
            if self.kind == PoolKind::Max {
                let winners = b.apply(MaxPoolIndices(self.clone()), &[x])?;
                return b.apply(
                    Unpool { windows: self.windows.clone(), lens: shape[2..].into() },
                    &[gradient, winners],
                );
            }
            // An average is a depthwise convolution by ones, divided by a count along each axis.
            let (mut shares, input) = (gradient, b.ty(x)?);
            for axis in 2..shape.len() {
                // A window that is all padding has nothing to pass its gradient to.
                let divisors = self.divisors(b, &input, axis)?;
                shares = b
                    .with_scalar(Function::Max, divisors, 1.0)
                    .and_then(|divisors| b.div(shares, divisors))?;
            }
            let ones = self.ones(b, &input)?;
            b.apply(Conv::transpose(&self.windows, shape[1], &result, &shape), &[shares, ones])
        })
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis < 2 { Reads::Same(axis) } else { self.windows[axis - 2].reads(axis) })
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let (source, result) = (&signature.inputs()[0].shape, &signature.outputs()[0].shape);
        let (mut op, mut taken) = (self.clone(), source.whole_box());
        taken[..2].clone_from_slice(&window[..2]);
        for axis in (2..source.len()).filter(|&axis| window[axis].len() < result[axis]) {
            (taken[axis], op.windows[axis - 2]) = self.windows[axis - 2].cut(&window[axis], source[axis]);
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
