//! Convolutions and pools.

use ir_core::{Size, TensorId};
use reference::{Conv, Function, Pool, PoolKind, View, Window};

use super::reductions::norm_by;
use super::taps::max_pool_indices;
use super::windows::{Padding, forward_windows, kernel, list, transposed_windows};
use crate::error::require;
use crate::registry::arguments::{required, sizes};
use crate::registry::steps::along;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Conv", 1, |b, node| conv(b, node, false));
    registry.define("ConvTranspose", 1, |b, node| conv(b, node, true));
    registry.register(OpName::new("", "MaxPool", 1), |b, node| {
        let column_major = node.flag("storage_order", false)?;
        pooled(b, node, PoolKind::Max, |b, x, pool| {
            let largest = b.apply(pool.clone(), &[x])?;
            if node.outputs() < 2 {
                return Ok(vec![largest]);
            }
            if b.shape_of(x)?.is_ranged() {
                return Err(Error::Ranged("the shape of an input whose indices are wanted".into()));
            }
            Ok(vec![largest, max_pool_indices(b, x, pool.windows, &b.shape_of(largest)?, column_major)?])
        })
    });
    registry.register(OpName::new("", "AveragePool", 1), |b, node| {
        let counts_padding = node.flag("count_include_pad", false)?;
        let kind = if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average };
        pooled(b, node, kind, |b, x, pool| b.apply_all(pool, &[x]))
    });
    registry.register(OpName::new("", "LpPool", 2), |b, node| {
        pooled(b, node, PoolKind::AverageWithPadding, |b, x, pool| {
            Ok(vec![norm_by(b, x, node.int("p")?.unwrap_or(2), |b, powers| b.pool_sums(&pool, powers))?])
        })
    });
    registry.refuses(&["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"], "over 3 spatial axes");
}

fn conv(b: &mut Builder<'_>, node: &Request, transposed: bool) -> Result<TensorId, Error> {
    let operands = [node.input(0)?, node.input(1)?];
    let mut op = conv_op(b, node, operands, transposed)?;
    let x = if transposed { operands[0] } else { padded_in_run(b, node, operands[0], &mut op.windows, 0.0)? };
    let result = b.apply(op, &[x, operands[1]])?;
    add_bias(b, result, node.optional_input(2))
}

/// With a stride, automatic padding depends on the length. Where that varies, the padding is made real.
fn padded_in_run(
    b: &mut Builder<'_>,
    node: &Request,
    x: TensorId,
    windows: &mut [Window],
    value: f64,
) -> Result<TensorId, Error> {
    let (shape, rule) = (b.shape_of(x)?, node.text("auto_pad", "NOTSET")?);
    let mut margins = vec![<[Size; 2]>::default(); shape.len()];
    for (axis, own) in (2..)
        .zip(windows)
        .filter(|(axis, own)| shape.varies(*axis) && own.stride > 1 && rule.starts_with("SAME"))
    {
        require!(!value.is_nan(), "automatic padding with a stride needs a fixed length on axis {axis}");
        let (len, stride) = (shape.size(axis), own.stride as i64);
        let total =
            (len.div_ceil(stride) * stride + (own.extent() as i64 - stride) - len).clamped(0, i64::MAX);
        let before = if rule == "SAME_UPPER" { total.div_floor(2) } else { total.div_ceil(2) };
        (margins[axis], own.before, own.after) = ([before.clone(), total - before], 0, 0);
    }
    b.scalar_like(value, x).and_then(|value| b.pad_by(x, &margins, value))
}

/// The convolution that a node's attributes describe, for this input and these weights.
pub(crate) fn conv_op(
    b: &Builder<'_>,
    node: &Request,
    [input, weights]: [TensorId; 2],
    transposed: bool,
) -> Result<Conv, Error> {
    let (input, weights) = (b.shape_of(input)?, b.shape_of(weights)?);
    let kernel = kernel(node, &weights)?;
    let (windows, transposed) = if transposed {
        transposed_windows(node, kernel, &input).map(|(windows, added)| (windows, Some(added)))?
    } else {
        (forward_windows(node, kernel, &input)?, None)
    };
    // In ONNX Runtime a pool follows `auto_pad` alone, but a convolution with both is refused.
    let stated = list(node, "pads", 2 * windows.len(), 0)?;
    let found = [|own: &Window| own.before, |own: &Window| own.after].map(|side| windows.iter().map(side));
    let found: Vec<_> = found.into_iter().flatten().collect();
    require!(
        Padding::of(node)? == Padding::Stated || stated == found || stated.iter().all(|&pad| pad == 0),
        "its \"pads\" are {stated:?}, but its \"auto_pad\" gives {found:?}"
    );
    let groups = sizes(&[node.int("group")?.unwrap_or(1)], "group")?[0];
    Ok(Conv { windows, groups, transposed })
}

/// Adds a number to each channel.
pub(crate) fn add_bias(
    b: &mut Builder<'_>,
    result: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId, Error> {
    let Some(bias) = bias else { return Ok(result) };
    let shape = b.shape_of(result)?;
    let bias = b.reshape(bias, along(shape.len() - 1, 0, shape[1]))?;
    b.apply(Function::Add, &[result, bias])
}

/// What `apply` makes of the node's input and its pool.
///
/// A window may be wider than its padded axis, as in ONNX Runtime. By less than a stride, it has one position there,
/// and by less than two it has none.
fn pooled(
    b: &mut Builder<'_>,
    node: &Request,
    kind: PoolKind,
    apply: impl FnOnce(&mut Builder<'_>, TensorId, Pool) -> Result<Vec<TensorId>, Error>,
) -> Result<Vec<TensorId>, Error> {
    let (x, shape) = (node.input(0)?, b.shape_of(node.input(0)?)?);
    let kernel = sizes(&required(node.ints("kernel_shape")?, "kernel_shape")?, "kernel_shape")?;
    let mut windows = forward_windows(node, &kernel, &shape)?;
    // With automatic padding, ONNX's formulas give one size however they round.
    let rounds_up = node.flag("ceil_mode", false)?;
    let ceil_mode = rounds_up && Padding::of(node)? == Padding::Stated;
    // ONNX Runtime's older mean divides by the whole of such a window.
    let counts_excess = kind == PoolKind::AverageWithPadding && node.version() < 19 && !rounds_up;
    let x = padded_in_run(
        b,
        node,
        x,
        &mut windows,
        if kind == PoolKind::Max && node.outputs() < 2 { f64::NEG_INFINITY } else { f64::NAN },
    )?;
    let mut emptied = Vec::new();
    for (axis, window) in (2..).zip(&mut windows).filter(|&(axis, _)| shape[axis] > 0 && !shape.varies(axis))
    {
        let padded = window.before + shape[axis] + window.after;
        let excess = window.extent().saturating_sub(padded);
        if excess == 0 || excess >= 2 * window.stride {
            continue;
        }
        emptied.extend((excess >= window.stride).then_some((axis, (0..0).into())));
        if counts_excess {
            window.after += excess;
        } else {
            (window.size, window.stride) = (padded.div_ceil(window.dilation), padded);
        }
    }
    let results = apply(b, x, Pool { kind, windows, ceil_mode })?;
    results
        .into_iter()
        .map(|result| b.apply(View::slice(&b.shape_of(result)?, emptied.clone())?, &[result]))
        .collect()
}
