//! Convolutions and pools.

use ir_core::{Shape, TensorId};

use super::reductions::norm_by;
use super::steps::along;
use super::taps::places_of_largest;
use super::{required, sizes, unsupported_value};
use crate::error::require;
use crate::{Builder, Conv, Error, Function, OpName, Operator, Pool, PoolKind, Registry, Request, Window};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Conv", 1, |b, node| conv(b, node, false));
    registry.define("ConvTranspose", 1, |b, node| conv(b, node, true));
    registry.register(OpName::new("", "MaxPool", 1), |b, node| {
        let (x, pool, column_major) =
            (node.input(0)?, pool(b, node, PoolKind::Max)?, node.flag("storage_order", false)?);
        let largest = b.apply(pool.clone(), &[x])?;
        if node.outputs() < 2 {
            return Ok(vec![largest]);
        }
        Ok(vec![largest, places_of_largest(b, x, pool.windows, &b.shape_of(largest)?, column_major)?])
    });
    registry.define("AveragePool", 1, |b, node| {
        let counts_padding = node.flag("count_include_pad", false)?;
        let kind = if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average };
        b.apply(pool(b, node, kind)?, &node.inputs()?)
    });
    registry.define("LpPool", 2, |b, node| {
        let pool = pool(b, node, PoolKind::AverageWithPadding)?;
        norm_by(b, node.input(0)?, node.int("p")?.unwrap_or(2), |b, powers| window_sums(b, powers, pool))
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

/// The windows, with the padding that `pads` states.
pub(super) fn windows(node: &Request, kernel: &[usize], input: &Shape) -> Result<Vec<Window>, Error> {
    let rank = kernel.len();
    require!(input.len() == rank + 2, "a window of {kernel:?} does not suit the shape {input}");
    let (strides, dilations, pads) = (
        list(node, "strides", rank, 1)?,
        list(node, "dilations", rank, 1)?,
        list(node, "pads", 2 * rank, 0)?,
    );
    require!(
        Padding::of(node)? == Padding::Stated || pads.iter().all(|&pad| pad == 0),
        "it has both \"pads\" and \"auto_pad\""
    );
    let window = |axis: usize| {
        let window = Window {
            size: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            before: pads[axis],
            after: pads[rank + axis],
        };
        window.check().map(|()| window)
    };
    (0..rank).map(window).collect()
}

/// The windows of an op that slides over its input.
fn forward_windows(node: &Request, kernel: &[usize], input: &Shape) -> Result<Vec<Window>, Error> {
    let (mut windows, padding) = (windows(node, kernel, input)?, Padding::of(node)?);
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
    let (mut windows, padding) = (windows(node, kernel, input)?, Padding::of(node)?);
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

fn pool(b: &Builder<'_>, node: &Request, kind: PoolKind) -> Result<Pool, Error> {
    let kernel = sizes(&required(node.ints("kernel_shape")?, "kernel_shape")?, "kernel_shape")?;
    let windows = forward_windows(node, &kernel, &b.ty(node.input(0)?)?.shape)?;
    // With automatic padding, ONNX's formulas give one size however they round.
    let overhang = node.flag("ceil_mode", false)? && Padding::of(node)? == Padding::Stated;
    Ok(Pool { kind, windows, overhang })
}

/// The sum under each window: its mean, with any overhang as more padding, times its size.
fn window_sums(b: &mut Builder<'_>, x: TensorId, mut pool: Pool) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    let pooled = pool.infer(&[&ty])?.remove(0).shape;
    for (axis, window) in (2..).zip(&mut pool.windows) {
        let covered = pooled[axis].saturating_sub(1) * window.stride + window.extent();
        window.after = covered.saturating_sub(window.before + ty.shape[axis]);
    }
    let size = pool.windows.iter().map(|window| window.size as f64).product();
    let means = b.apply(Pool { overhang: false, ..pool }, &[x])?;
    b.affine(means, size, 0.0)
}
