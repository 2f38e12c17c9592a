//! The sliding windows that the attributes of a convolution or a pool describe.

use ir_core::Shape;
use reference::Window;

use crate::error::require;
use crate::registry::arguments::{sizes, unsupported_value};
use crate::{Error, Request};

/// How the padding is found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Padding {
    Stated,
    None,
    /// Enough to keep the size, but for the stride. An odd element goes after the input.
    SameUpper,
    SameLower,
}

impl Padding {
    pub(super) fn of(node: &Request) -> Result<Self, Error> {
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

pub(super) fn list(node: &Request, name: &str, len: usize, default: usize) -> Result<Vec<usize>, Error> {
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
            slack: 0,
        };
        window.check()?;
        Ok(window)
    };
    (0..rank).map(window).collect()
}

/// The windows of an op that slides over its input.
pub(super) fn forward_windows(node: &Request, kernel: &[usize], input: &Shape) -> Result<Vec<Window>, Error> {
    let padding = Padding::of(node)?;
    let mut windows = padded_windows(node, kernel, input, padding)?;
    for (window, &len) in windows.iter_mut().zip(&input[2..]).filter(|_| padding.is_same()) {
        let covered = len.div_ceil(window.stride).saturating_sub(1) * window.stride + window.extent();
        padding.share(covered.saturating_sub(len), window);
    }
    Ok(windows)
}

/// The windows of a transposed convolution, and what is added to the end of each axis.
pub(super) fn transposed_windows(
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
