//! Convolutions and pools.

use ir_core::{Shape, TensorId};

use super::reductions::norm_by;
use super::steps::along;
use super::taps::places_of_largest;
use super::{required, sizes, unsupported_value};
use crate::error::require;
use crate::{Builder, Conv, Error, Function, OpName, Pool, PoolKind, Registry, Request, View, Window};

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
            Ok(vec![largest, places_of_largest(b, x, pool.windows, &b.shape_of(largest)?, column_major)?])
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

/// How the padding is found.
#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Stated,
    None,
    /// Enough to keep the size, but for the stride. An odd element goes after the input.
    SameUpper,
    SameLower,
}

impl Padding {
    fn of(node: &Request) -> Result<Self, Error> {
        match node.text("auto_pad", "NOTSET")? {
            "NOTSET" | "" => Ok(Self::Stated),
            "VALID" => Ok(Self::None),
            "SAME_UPPER" => Ok(Self::SameUpper),
            "SAME_LOWER" => Ok(Self::SameLower),
            other => Err(unsupported_value("auto_pad", other)),
        }
    }

    fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    fn share(self, total: usize, window: &mut Window) {
        window.before = if self == Self::SameUpper { total / 2 } else { total.div_ceil(2) };
        window.after = total - window.before;
    }
}

fn list(node: &Request, name: &str, len: usize, default: usize) -> Result<Vec<usize>, Error> {
    let values = node
        .ints(name)?
        .filter(|values| !values.is_empty())
        .map_or(Ok(vec![default; len]), |values| sizes(&values, name))?;
    require!(values.len() == len, "{name:?} has {} values, not {len}", values.len());
    Ok(values)
}

/// The windows of an op that has no `auto_pad`.
pub(super) fn windows(node: &Request, kernel: &[usize], input: &Shape) -> Result<Vec<Window>, Error> {
    padded_windows(node, kernel, input, Padding::Stated)
}

/// The windows, with the padding that `pads` states if that is what counts.
fn padded_windows(
    node: &Request,
    kernel: &[usize],
    input: &Shape,
    padding: Padding,
) -> Result<Vec<Window>, Error> {
    let rank = kernel.len();
    require!(input.len() == rank + 2, "a window of {kernel:?} does not suit the shape {input}");
    let (strides, dilations, pads) = (
        list(node, "strides", rank, 1)?,
        list(node, "dilations", rank, 1)?,
        list(node, "pads", 2 * rank, 0)?,
    );
    let pads = if padding == Padding::Stated { pads } else { vec![0; 2 * rank] };
    let window = |axis: usize| {
        let window = Window {
            size: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            before: pads[axis],
            after: pads[rank + axis],
        };
        window.check()?;
        Ok(window)
    };
    (0..rank).map(window).collect()
}

/// The windows of an op that slides over its input.
fn forward_windows(node: &Request, kernel: &[usize], input: &Shape) -> Result<Vec<Window>, Error> {
    let padding = Padding::of(node)?;
    let mut windows = padded_windows(node, kernel, input, padding)?;
    for (window, &len) in windows.iter_mut().zip(&input[2..]).filter(|_| padding.is_same()) {
        let covered = len.div_ceil(window.stride).saturating_sub(1) * window.stride + window.extent();
        padding.share(covered.saturating_sub(len), window);
    }
    Ok(windows)
}

/// The windows of a transposed convolution, and what is added to the end of each axis.
fn transposed_windows(
    node: &Request,
    kernel: &[usize],
    input: &Shape,
) -> Result<(Vec<Window>, Shape), Error> {
    let padding = Padding::of(node)?;
    let mut windows = padded_windows(node, kernel, input, padding)?;
    let mut added = list(node, "output_padding", kernel.len(), 0)?;
    let targets = match node.ints("output_shape")?.filter(|shape| !shape.is_empty()) {
        Some(shape) => {
            // Some exporters put the batch and the channels first.
            require!(
                [kernel.len(), input.len()].contains(&shape.len()),
                "\"output_shape\" {shape:?} does not suit the shape {input}"
            );
            sizes(&shape[shape.len() - kernel.len()..], "output_shape")?
        }
        None if padding.is_same() => {
            windows.iter().zip(&input[2..]).map(|(window, len)| len.saturating_mul(window.stride)).collect()
        }
        None => Vec::new(),
    };
    for (axis, (window, target)) in windows.iter_mut().zip(targets).enumerate() {
        let spread = input[2 + axis].saturating_sub(1).saturating_mul(window.stride);
        let uncropped = spread.saturating_add(window.extent()).saturating_add(added[axis]);
        padding.share(uncropped.saturating_sub(target), window);
        added[axis] += target.saturating_sub(uncropped);
    }
    Ok((windows, added.into()))
}

/// The lengths of the weights' spatial axes.
pub(super) fn kernel<'a>(node: &Request, weights: &'a Shape) -> Result<&'a [usize], Error> {
    let kernel = weights.get(2..).unwrap_or_default();
    if let Some(stated) = node.ints("kernel_shape")? {
        require!(
            sizes(&stated, "kernel_shape")? == kernel,
            "\"kernel_shape\" {stated:?} is not that of the weights {weights}"
        );
    }
    Ok(kernel)
}

fn conv(b: &mut Builder<'_>, node: &Request, transposed: bool) -> Result<TensorId, Error> {
    let (input, weights) = (b.ty(node.input(0)?)?.shape, b.ty(node.input(1)?)?.shape);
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
    let result = b.apply(Conv { windows, groups, transposed }, &[node.input(0)?, node.input(1)?])?;
    add_bias(b, result, node.optional_input(2))
}

/// Adds a number to each channel.
pub(super) fn add_bias(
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
    let mut emptied = Vec::new();
    for (axis, window) in (2..).zip(&mut windows).filter(|&(axis, _)| shape[axis] > 0) {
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
