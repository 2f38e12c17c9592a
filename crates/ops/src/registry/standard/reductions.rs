//! Reductions, the global pools that are reductions, and running totals.

use ir_core::{DType, TensorId};
use reference::Function::{Abs, Add, Equal, Exp, Log, Mul, Pow, Select, Sqrt, Sub};
use reference::ReduceKind::{Max, Mean, Min, Product, Sum};
use reference::{Cumulative, CumulativeKind, View};

use crate::error::require;
use crate::registry::arguments::{axes, axis, known_number, moved_list, node_axis};
use crate::registry::steps::working_type;
use crate::{Builder, Error, Registry, Request};

/// Reduces these axes, which stay with length one.
type Reduction = fn(&mut Builder<'_>, TensorId, Vec<usize>) -> Result<TensorId, Error>;

const REDUCTIONS: &[(&str, Reduction)] = &[
    ("ReduceL1", |b, x, axes| norm(b, x, axes, 1)),
    ("ReduceL2", |b, x, axes| norm(b, x, axes, 2)),
    ("ReduceLogSum", |b, x, axes| {
        b.in_floats(x, |b, x| {
            let sum = b.reduce(Sum, x, axes)?;
            b.apply(Log, &[sum])
        })
    }),
    ("ReduceLogSumExp", |b, x, axes| b.in_floats(x, |b, x| log_sum_exp(b, x, axes))),
    ("ReduceMax", |b, x, axes| b.reduce(Max, x, axes)),
    ("ReduceMean", |b, x, axes| b.reduce(Mean, x, axes)),
    ("ReduceMin", |b, x, axes| b.reduce(Min, x, axes)),
    ("ReduceProd", |b, x, axes| b.reduce(Product, x, axes)),
    ("ReduceSum", |b, x, axes| b.reduce(Sum, x, axes)),
    ("ReduceSumSquare", |b, x, axes| {
        let dtype = b.ty(x)?.dtype;
        let wide = b.convert(x, working_type(dtype))?;
        let squares = b.apply(Mul, &[wide, wide])?;
        let sum = b.reduce(Sum, squares, axes)?;
        b.convert(sum, dtype)
    }),
];

pub(super) fn register(registry: &mut Registry) {
    for &(name, reduction) in REDUCTIONS {
        let axes_as_input = if name == "ReduceSum" { 13 } else { 18 };
        registry.define(name, 1, move |b, node| reduce(b, node, reduction, axes_as_input));
    }
    let spatial = |b: &Builder<'_>, node: &Request| {
        Ok::<Vec<_>, Error>((2..b.shape_of(node.input(0)?)?.len()).collect())
    };
    for (name, kind) in [("GlobalAveragePool", Mean), ("GlobalMaxPool", Max)] {
        registry.define(name, 1, move |b, node| b.reduce(kind, node.input(0)?, spatial(b, node)?));
    }
    registry.define("GlobalLpPool", 2, move |b, node| {
        norm(b, node.input(0)?, spatial(b, node)?, node.int("p")?.unwrap_or(2))
    });
    registry.define("CumSum", 11, |b, node| running(b, node, CumulativeKind::Sum, 0.0));
    registry.define("CumProd", 26, |b, node| running(b, node, CumulativeKind::Product, 1.0));
    registry.define("LogCumSumExp", 29, |b, node| {
        b.apply(Cumulative { kind: CumulativeKind::LogSumExp, axis: node_axis(b, node, 0)? }, &node.inputs()?)
    });
}

fn reduce(
    b: &mut Builder<'_>,
    node: &Request,
    reduction: Reduction,
    axes_as_input: u32,
) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let rank = b.shape_of(x)?.len();
    let mut axes = axes(&moved_list(b, node, "axes", axes_as_input, 1)?.unwrap_or_default(), rank)?;
    if !node.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    axes.dedup();
    let result = reduction(b, x, axes.clone())?;
    let dropped = if node.flag("keepdims", true)? { &[][..] } else { &axes };
    b.apply(View::squeeze(&b.shape_of(result)?, dropped)?, &[result])
}

pub(super) fn norm(b: &mut Builder<'_>, x: TensorId, axes: Vec<usize>, p: i64) -> Result<TensorId, Error> {
    norm_by(b, x, p, |b, powers| b.reduce(Sum, powers, axes))
}

/// The `p`-norms of the groups of elements that `sum` adds up.
pub(super) fn norm_by(
    b: &mut Builder<'_>,
    x: TensorId,
    p: i64,
    sum: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    require!(p > 0, "\"p\" is {p}, but must be positive");
    if p == 1 {
        let sizes = b.apply(Abs, &[x])?;
        return sum(b, sizes);
    }
    b.in_floats(x, |b, x| {
        let powers = match p {
            2 => b.apply(Mul, &[x, x])?,
            _ => b.apply(Abs, &[x]).and_then(|sizes| b.with_scalar(Pow, sizes, p as f64))?,
        };
        let total = sum(b, powers)?;
        // The root is infinitely steep at zero. Going round it there gives a norm the gradient zero, as in PyTorch.
        let (is_zero, one) = (b.with_scalar(Equal, total, 0.0)?, b.scalar_like(1.0, total)?);
        let positive = b.apply(Select, &[is_zero, one, total])?;
        let root = match p {
            2 => b.apply(Sqrt, &[positive])?,
            _ => b.with_scalar(Pow, positive, (p as f64).recip())?,
        };
        b.except_where(is_zero, root)
    })
}

fn log_sum_exp(b: &mut Builder<'_>, x: TensorId, axes: Vec<usize>) -> Result<TensorId, Error> {
    // The shift stays finite, so that an infinity is not taken from itself.
    let bound = if b.ty(x)?.dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
    let largest = b.reduce(Max, x, axes.clone())?;
    let shift = b.clamp(largest, -bound, bound)?;
    let lowered = b.apply(Sub, &[x, shift])?;
    let powers = b.apply(Exp, &[lowered])?;
    let sum = b.reduce(Sum, powers, axes)?;
    let log = b.apply(Log, &[sum])?;
    b.apply(Add, &[log, shift])
}

fn running(b: &mut Builder<'_>, node: &Request, kind: CumulativeKind, start: f64) -> Result<TensorId, Error> {
    let (x, reverse) = (node.input(0)?, node.flag("reverse", false)?);
    let shape = b.shape_of(x)?;
    let axis = axis(known_number(b, node, 1, "axis")?.to_f64() as i64, shape.len())?;
    let mut x = if reverse { b.reversed(x, axis)? } else { x };
    if node.flag("exclusive", false)? && shape[axis] > 0 {
        x = match shape.varies(axis) {
            true => b
                .pad_axis(x, axis, (1, 0), start)
                .and_then(|longer| b.truncate(longer, &shape, Vec::new()))?,
            false => b
                .slice(x, axis, 0..shape[axis] - 1)
                .and_then(|earlier| b.pad_axis(earlier, axis, (1, 0), start))?,
        };
    }
    let totals = b.apply(Cumulative { kind, axis }, &[x])?;
    if reverse { b.reversed(totals, axis) } else { Ok(totals) }
}
