//! What classifiers and regressors share: their input, their post-transform and their labels.

use std::f64::consts::{PI, SQRT_2};

use ir_core::{DType, Scalar, TensorId};
use reference::Function::{Abs, Add, Div, Less, Log, Mul, Neg, Sigmoid, Sign, Sqrt, Sub};
use reference::{Concat, Gather, Softmax, TopK};

use crate::error::{invalid, require};
use crate::registry::arguments::unsupported_value;
use crate::{Builder, Error, Request};

/// The first input as a matrix with a row for each example.
pub(super) fn rows(
    b: &mut Builder<'_>,
    node: &Request,
    dtype: DType,
) -> Result<(TensorId, [usize; 2]), Error> {
    let x = node.input(0)?;
    if b.shape_of(x)?.extents().last().is_some_and(|features| !features.is_fixed()) {
        return Err(Error::Ranged("its number of features".into()));
    }
    let shape = match b.shape_of(x)?[..] {
        [features] => [1, features],
        [rows, features] => [rows, features],
        _ => return Err(invalid!("its input {} is neither a row nor a matrix", b.ty(x)?)),
    };
    Ok((b.reshape(x, shape).and_then(|x| b.convert(x, dtype))?, shape))
}

/// An attribute of numbers, which is empty by default. Some may be a tensor instead, so that they can be `f64`.
pub(super) fn numbers(node: &Request, name: &str) -> Result<Vec<f64>, Error> {
    let (listed, tensor) = (node.floats(name)?, node.tensor(&format!("{name}_as_tensor"))?);
    Ok(tensor.map(|tensor| tensor.scalars().map(Scalar::to_f64).collect()).or(listed).unwrap_or_default())
}

/// A constant of this shape from an attribute, which must fill it.
pub(super) fn parameters<const N: usize>(
    b: &mut Builder<'_>,
    node: &Request,
    name: &str,
    shape: [usize; N],
) -> Result<TensorId, Error> {
    let values = numbers(node, name)?;
    require!(
        values.len() == shape.iter().product(),
        "{name:?} has {} numbers, but must fill {shape:?}",
        values.len()
    );
    b.table(DType::F32, shape, |at| values[at])
}

/// The label of each class. Labels that are text are given as their indices.
pub(super) fn labels(node: &Request, ints: &str) -> Result<Vec<i64>, Error> {
    let (ints, texts) =
        (node.ints(ints)?.unwrap_or_default(), node.texts("classlabels_strings")?.unwrap_or_default());
    require!(ints.is_empty() != texts.is_empty(), "it must have labels that are either integers or text");
    Ok(if ints.is_empty() { (0..texts.len() as i64).collect() } else { ints })
}

/// The label of each row's first highest score.
pub(super) fn best(b: &mut Builder<'_>, scores: TensorId, labels: &[i64]) -> Result<TensorId, Error> {
    let [rows, classes] = b.lens(scores, "scores")?;
    require!(classes == labels.len(), "it has {classes} scores for {} labels", labels.len());
    let index = b
        .apply(TopK { axis: 1, count: 1, largest: true }, &[scores])
        .and_then(|index| b.reshape(index, [rows]))?;
    if labels.iter().copied().eq(0..classes as i64) {
        return Ok(index);
    }
    b.table(DType::I64, [classes], |class| labels[class])
        .and_then(|labels| b.apply(Gather { axis: 0 }, &[labels, index]))
}

/// The scores of two classes from that of the second. A probability's are `1 - p` and `p`, and a margin's `-m` and `m`.
pub(super) fn of_two_classes(
    b: &mut Builder<'_>,
    second: TensorId,
    is_probability: bool,
) -> Result<TensorId, Error> {
    let first = if is_probability { b.affine(second, -1.0, 1.0)? } else { b.apply(Neg, &[second])? };
    b.apply(Concat { axis: 1 }, &[first, second])
}

/// Applies the post-transform that the node names.
pub(super) fn transformed(b: &mut Builder<'_>, node: &Request, scores: TensorId) -> Result<TensorId, Error> {
    post_transform(b, node.text("post_transform", "NONE")?, scores)
}

pub(super) fn post_transform(b: &mut Builder<'_>, name: &str, scores: TensorId) -> Result<TensorId, Error> {
    let softmax = Softmax { axis: 1, log: false };
    match name {
        "NONE" => Ok(scores),
        "LOGISTIC" => b.apply(Sigmoid, &[scores]),
        "SOFTMAX" => b.apply(softmax, &[scores]),
        "SOFTMAX_ZERO" => {
            let (least, sizes) = (b.scalar_like(1e-7, scores)?, b.apply(Abs, &[scores])?);
            let counts = b.apply(Less, &[least, sizes])?;
            let shares = b
                .only_where(counts, scores, f64::NEG_INFINITY)
                .and_then(|scores| b.apply(softmax, &[scores]))?;
            b.only_where(counts, shares, 0.0)
        }
        "PROBIT" => probit(b, scores),
        other => Err(unsupported_value("post_transform", other)),
    }
}

/// By Winitzki's approximation of the inverse error function, as ONNX's evaluator and ONNX Runtime have it.
fn probit(b: &mut Builder<'_>, p: TensorId) -> Result<TensorId, Error> {
    const A: f64 = 0.147;
    let x = b.affine(p, 2.0, -1.0)?;
    let factors = [b.affine(x, -1.0, 1.0)?, b.affine(x, 1.0, 1.0)?];
    let log = b.apply(Mul, &factors).and_then(|product| b.apply(Log, &[product]))?;
    let (middle, rest) = (b.affine(log, 0.5, 2.0 / (PI * A))?, b.with_scalar(Div, log, -A)?);
    let root = b
        .apply(Mul, &[middle, middle])
        .and_then(|square| b.apply(Add, &[square, rest]))
        .and_then(|sum| b.apply(Sqrt, &[sum]))?;
    let size = b.apply(Sub, &[root, middle]).and_then(|square| b.apply(Sqrt, &[square]))?;
    let factors = [b.apply(Sign, &[x])?, b.affine(size, SQRT_2, 0.0)?];
    b.apply(Mul, &factors)
}
