//! Normalisations, and softmax.

use ir_core::{DType, Shape, TensorId};

use super::{axis, onnx_dtype};
use crate::Function::{Add, Cast, Div, Mul, Reciprocal, Sqrt, Sub};
use crate::error::require;
use crate::rules::{joined, stretched};
use crate::{Builder, Error, Norm, Op, OpName, Reduce, ReduceKind, Registry, Request, Softmax};

pub(super) fn register(registry: &mut Registry) {
    registry.define("BatchNormalization", 7, batch_norm);
    registry.register(OpName::new("", "LayerNormalization", 17), layer_norm);
    registry.define("RMSNormalization", 23, |b, node| {
        node.attribute("stash_type"); // Statistics are always kept in `f32` or wider.
        let (normalised, _) = normalised(b, node, false)?;
        let normalised = b.apply(Cast(b.ty(node.input(1)?)?.dtype), &[normalised])?;
        scaled_and_shifted(b, normalised, node.input(1)?, None)
    });
    for (name, log) in [("Softmax", false), ("LogSoftmax", true)] {
        registry.define(name, 1, move |b, node| {
            let x = node.input(0)?;
            let axis = axis(node.int("axis")?.unwrap_or(1), b.ty(x)?.shape.len())?;
            over_trailing_axes(b, x, axis, Softmax { axis, log })
        });
        registry.define(name, 13, move |b, node| {
            let axis = axis(node.int("axis")?.unwrap_or(-1), b.ty(node.input(0)?)?.shape.len())?;
            b.apply(Softmax { axis, log }, &node.inputs()?)
        });
    }
}

/// Applies an op along `axis`, with all later axes merged into that one.
fn over_trailing_axes(
    b: &mut Builder<'_>,
    x: TensorId,
    axis: usize,
    op: impl Into<Op>,
) -> Result<TensorId, Error> {
    let shape = b.ty(x)?.shape;
    let lines = b.reshape(x, joined(&shape[..axis], &[shape[axis..].iter().product()]))?;
    let result = b.apply(op, &[lines])?;
    b.reshape(result, shape)
}

/// The input normalised over its trailing axes, and the first of them.
fn normalised(b: &mut Builder<'_>, node: &Request, centred: bool) -> Result<(TensorId, usize), Error> {
    let x = node.input(0)?;
    let axis = axis(node.int("axis")?.unwrap_or(-1), b.ty(x)?.shape.len())?;
    let norm = Norm { axis, centred, epsilon: node.float("epsilon", 1e-5)?.into() };
    Ok((over_trailing_axes(b, x, axis, norm)?, axis))
}

fn scaled_and_shifted(
    b: &mut Builder<'_>,
    x: TensorId,
    scale: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId, Error> {
    [(Mul, Some(scale)), (Add, bias)].into_iter().try_fold(x, |x, (function, operand)| {
        let Some(operand) = operand else { return Ok(x) };
        stretched(&b.ty(operand)?.shape, &b.ty(x)?.shape)?;
        b.apply(function, &[x, operand])
    })
}

fn layer_norm(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let stash = node.int("stash_type")?.map_or(Ok(DType::F32), onnx_dtype)?;
    let (normalised, axis) = normalised(b, node, true)?;
    let result = scaled_and_shifted(b, normalised, node.input(1)?, node.optional_input(2))?;
    if node.outputs() == 1 {
        return Ok(vec![result]);
    }
    let x = b.apply(Cast(stash), &[node.input(0)?])?;
    let average = Reduce { kind: ReduceKind::Mean, axes: (axis..b.ty(x)?.shape.len()).collect() };
    let mean = b.apply(average.clone(), &[x])?;
    let deviation = b.apply(Sub, &[x, mean])?;
    let squares = b.apply(Mul, &[deviation, deviation])?;
    let variance = b.apply(average, &[squares])?;
    let spread = spread(b, node, variance)?;
    Ok(vec![result, mean, b.apply(Reciprocal, &[spread])?])
}

fn spread(b: &mut Builder<'_>, node: &Request, variance: TensorId) -> Result<TensorId, Error> {
    let padded = b.with_scalar(Add, variance, node.float("epsilon", 1e-5)?)?;
    b.apply(Sqrt, &[padded])
}

/// `x * factor + offset`, where both fold to one constant per channel.
fn batch_norm(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    node.attribute("momentum"); // It only updates the statistics.
    if node.flag("training_mode", false)? || node.outputs() > 1 {
        return Err(Error::Unsupported("training mode".into()));
    }
    let x = node.input(0)?;
    let ty = b.ty(x)?;
    require!(!ty.shape.is_empty(), "{ty} has no channels");
    let per_channel = node.flag("spatial", true)?;
    let shape: Shape =
        (1..ty.shape.len()).map(|axis| if axis > 1 && per_channel { 1 } else { ty.shape[axis] }).collect();
    let working = if ty.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let mut statistic = |index: usize| {
        let shaped = b.reshape(node.input(index)?, &shape)?;
        b.apply(Cast(working), &[shaped])
    };
    let (scale, bias, mean, variance) = (statistic(1)?, statistic(2)?, statistic(3)?, statistic(4)?);
    let spread = spread(b, node, variance)?;
    let factor = b.apply(Div, &[scale, spread])?;
    let moved = b.apply(Mul, &[mean, factor])?;
    let offset = b.apply(Sub, &[bias, moved])?;
    let x = b.apply(Cast(working), &[x])?;
    let result = scaled_and_shifted(b, x, factor, Some(offset))?;
    b.apply(Cast(ty.dtype), &[result])
}
