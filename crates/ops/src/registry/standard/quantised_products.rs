//! Matrix products and convolutions of 8-bit integers.

use ir_core::{DType, TensorId};
use reference::Function::{Add, Div, Mul};
use reference::shapes::{broadcast_layout, joined};
use reference::{IntegerConv, IntegerMatMul, View};

use super::quantised::Quantisation;
use super::sliding::{add_bias, conv_op};
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    let zeros = |node: &Request| [node.optional_input(2), node.optional_input(3)];
    registry.define("MatMulInteger", 10, move |b, node| {
        matmul_sums(b, [node.input(0)?, node.input(1)?], zeros(node))
    });
    registry.define("ConvInteger", 10, move |b, node| {
        conv_sums(b, node, [node.input(0)?, node.input(1)?], zeros(node))
    });
    registry.define("QLinearMatMul", 10, |b, node| {
        let sides = [node.input(0)?, node.input(3)?];
        let sums = matmul_sums(b, sides, [Some(node.input(2)?), Some(node.input(5)?)])?;
        let scales = [
            along(b, node.input(1)?, b.shape_of(sides[1])?.len().min(2).saturating_sub(1))?,
            along(b, node.input(4)?, 0)?,
        ];
        let result =
            Quantisation { scale: along(b, node.input(6)?, 0)?, zero: Some(along(b, node.input(7)?, 0)?) };
        b.convert(sums, DType::F32).and_then(|sums| requantised(b, sums, scales, result))
    });
    registry.define("QLinearConv", 10, |b, node| linear_conv(b, node, node.input(0)?));
}

/// A parameter that is one number, or a list along an axis that `after` axes follow. Any other keeps its shape.
pub(crate) fn along(b: &mut Builder<'_>, parameter: TensorId, after: usize) -> Result<TensorId, Error> {
    match b.shape_of(parameter)? {
        shape if shape.element_count() == 1 => b.reshape(parameter, []),
        shape if shape.len() == 1 => b.reshape(parameter, joined(&shape, &vec![1; after])),
        _ => Ok(parameter),
    }
}

fn zero_point(
    b: &mut Builder<'_>,
    x: TensorId,
    given: Option<TensorId>,
    after: usize,
) -> Result<TensorId, Error> {
    match given {
        Some(zero) => along(b, zero, after),
        None => b.scalar_like(0, x),
    }
}

/// The `i32` sums of a product by NumPy's rule.
pub(crate) fn matmul_sums(
    b: &mut Builder<'_>,
    [mut left, mut right]: [TensorId; 2],
    zeros: [Option<TensorId>; 2],
) -> Result<TensorId, Error> {
    let zeros = [zero_point(b, left, zeros[0], 1)?, zero_point(b, right, zeros[1], 0)?];
    let shapes = [b.shape_of(left)?, b.shape_of(right)?];
    if let [len] = shapes[0][..] {
        left = b.reshape(left, [1, len])?;
    }
    if let [len] = shapes[1][..] {
        right = b.reshape(right, [len, 1])?;
    }
    let sums = b.apply(IntegerMatMul, &[left, right, zeros[0], zeros[1]])?;
    let shape = b.shape_of(sums)?;
    let added: Vec<_> =
        (0..2).filter(|&side| shapes[side].len() == 1).map(|side| shape.len() - 2 + side).collect();
    b.apply(View::squeeze(&shape, &added)?, &[sums])
}

fn conv_sums(
    b: &mut Builder<'_>,
    node: &Request,
    [x, weights]: [TensorId; 2],
    zeros: [Option<TensorId>; 2],
) -> Result<TensorId, Error> {
    let inputs = [x, weights, zero_point(b, x, zeros[0], 0)?, zero_point(b, weights, zeros[1], 0)?];
    b.apply(IntegerConv(conv_op(b, node, [x, weights], false)?), &inputs)
}

/// A QLinearConv of `x`, which stands for the node's first input.
pub(crate) fn linear_conv(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    let sums = conv_sums(b, node, [x, node.input(3)?], [Some(node.input(2)?), Some(node.input(5)?)])?;
    let bias = node.optional_input(8).map(|bias| b.convert(bias, DType::F32)).transpose()?;
    let sums = b.convert(sums, DType::F32).and_then(|sums| add_bias(b, sums, bias))?;
    let after = b.shape_of(sums)?.len() - 2;
    let [x_scale, scale, result_scale, zero] = [1, 4, 6, 7].map(|input| along(b, node.input(input)?, after));
    requantised(b, sums, [x_scale?, scale?], Quantisation { scale: result_scale?, zero: Some(zero?) })
}

/// Sums of products, as `f32`, in steps of the result. They are multiplied by one factor, as in ONNX's evaluator.
pub(crate) fn requantised(
    b: &mut Builder<'_>,
    sums: TensorId,
    scales: [TensorId; 2],
    result: Quantisation,
) -> Result<TensorId, Error> {
    let factor = b.apply(Mul, &scales).and_then(|product| b.apply(Div, &[product, result.scale]))?;
    let steps = scaled(b, sums, factor, None)?;
    let dtype = result.zero.map_or(Ok(DType::U8), |zero| b.ty(zero).map(|ty| ty.dtype))?;
    result.zero.iter().try_for_each(|&zero| {
        Ok::<_, Error>(broadcast_layout(&b.shape_of(zero)?, &b.shape_of(sums)?).map(drop)?)
    })?;
    Quantisation { scale: b.scalar_like(1.0, steps)?, ..result }.quantise(b, steps, dtype)
}

/// `sums * factor + bias` in `f32`, with the shape of the sums.
pub(crate) fn scaled(
    b: &mut Builder<'_>,
    sums: TensorId,
    factor: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId, Error> {
    let sums = b.convert(sums, DType::F32)?;
    [(Mul, Some(factor)), (Add, bias)].into_iter().try_fold(sums, |x, (function, operand)| {
        let Some(operand) = operand else { return Ok(x) };
        broadcast_layout(&b.shape_of(operand)?, &b.shape_of(x)?)?;
        b.convert(operand, DType::F32).and_then(|operand| b.apply(function, &[x, operand]))
    })
}
