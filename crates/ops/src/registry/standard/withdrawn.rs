//! Ops that ONNX has withdrawn from its default domain, and that ONNX Runtime still runs. Converters from Core ML and
//! Caffe wrote them.

use ir_core::TensorId;
use reference::Function::{Add, Tanh};
use reference::View;

use super::norms::standardised;
use super::slicing::slice;
use crate::error::{invalid, require};
use crate::registry::arguments::{required, sizes};
use crate::registry::steps::along;
use crate::registry::table::STANDARD;
use crate::{Attribute, Builder, Error, OpName, Registry, Request};

type Formula = fn(&mut Builder<'_>, &Request, TensorId) -> Result<TensorId, Error>;

const FORMULAS: [(&str, Formula); 7] = [
    ("Affine", |b, node, x| b.affine(x, node.float("alpha", 1.0)?, node.float("beta", 0.0)?)),
    ("ImageScaler", scale_image),
    ("MeanVarianceNormalization", |b, node, x| {
        let axes = if node.flag("across_channels", false)? { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
        let axes =
            axes.into_iter().filter(|&axis| b.shape_of(x).is_ok_and(|shape| axis < shape.len())).collect();
        standardised(b, x, axes, node.flag("normalize_variance", true)?.then_some(0.0))
    }),
    ("ParametricSoftplus", |b, node, x| {
        scaled(b, node, x, |b, x| standard(b, Request::new(OpName::onnx("Softplus"), [x])))
    }),
    ("Scale", |b, node, x| b.affine(x, node.float("scale", 1.0)?, 0.0)),
    ("ScaledTanh", |b, node, x| scaled(b, node, x, |b, x| b.apply(Tanh, &[x]))),
    ("ThresholdedRelu", |b, node, x| {
        let alpha = Attribute::Float(node.float("alpha", 1.0)? as f32);
        standard(b, Request::new(OpName::onnx("ThresholdedRelu"), [x]).with("alpha", alpha))
    }),
];

pub(super) fn register(registry: &mut Registry) {
    for (name, formula) in FORMULAS {
        registry.define(name, 1, move |b, node| b.widened(node.input(0)?, |b, x| formula(b, node, x)));
    }
    registry.define("Crop", 1, crop);
    registry.define("DynamicSlice", 1, |b, node| slice(b, node, 1));
    // These two were never ONNX's. ONNX Runtime leaves them in a model that it has spread over devices.
    for name in ["MemcpyFromHost", "MemcpyToHost"] {
        registry.define(name, 1, |_, node| node.input(0));
    }
}

fn standard(b: &mut Builder<'_>, request: Request) -> Result<TensorId, Error> {
    Ok(STANDARD.build(b, &request)?[0])
}

/// `alpha * function(beta * x)`. Neither number has a default.
fn scaled(
    b: &mut Builder<'_>,
    node: &Request,
    x: TensorId,
    function: fn(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    let number = |name: &str| required(node.attribute(name), name).and_then(|_| node.float(name, 0.0));
    let inner = b.affine(x, number("beta")?, 0.0)?;
    let curve = function(b, inner)?;
    b.affine(curve, number("alpha")?, 0.0)
}

fn scale_image(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    let [_, channels, _, _] = b.lens(x, "input")?;
    let scaled = b.affine(x, node.float("scale", 1.0)?, 0.0)?;
    let Some(bias) = node.floats("bias")?.filter(|bias| !bias.is_empty()) else { return Ok(scaled) };
    require!(bias.len() == channels, "\"bias\" has {} values for {channels} channels", bias.len());
    let bias = b.table(b.ty(x)?.dtype, along(3, 0, channels), |channel| bias[channel])?;
    b.apply(Add, &[scaled, bias])
}

/// `border` is left, top, right and bottom. `scale`, a height and a width, takes the place of the last two.
fn crop(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let [batch, channels, height, width] = b.lens(x, "input")?;
    let border = sizes(&required(node.ints("border")?, "border")?, "border")?;
    let scale = sizes(&node.ints("scale")?.unwrap_or_default(), "scale")?;
    let (&[left, top, right, bottom], [] | [_, _]) = (&border[..], &scale[..]) else {
        return Err(invalid!("\"border\" must have 4 values and \"scale\" 2, not {border:?} and {scale:?}"));
    };
    let kept = |len: usize, before: usize, after: usize, size: Option<&usize>| {
        let end = size.map_or(len.checked_sub(after), |&size| before.checked_add(size));
        let end = end.filter(|end| (before..=len).contains(end));
        end.map(|end| before..end).ok_or_else(|| invalid!("it crops more than {height} by {width} has"))
    };
    let (rows, columns) =
        (kept(height, top, bottom, scale.first())?, kept(width, left, right, scale.last())?);
    b.apply(View::window(&[0..batch, 0..channels, rows, columns]), &[x])
}
