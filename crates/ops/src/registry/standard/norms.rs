//! Normalisations, and softmax.

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Add, Div, Equal, Exp, Log, Mul, Pow, Reciprocal, Select, Sqrt, Sub};
use reference::shapes::{broadcast_layout, same_float};
use reference::{Norm, Pool, PoolKind, ReduceKind, Softmax, Window};

use super::reductions::norm;
use crate::error::require;
use crate::registry::arguments::{axis, listed_axes, node_axis, required, sizes};
use crate::registry::steps::{along, working_type};
use crate::{Builder, Error, OpName, Registry, Request, onnx_dtype};

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("", "BatchNormalization", 7), batch_norm);
    registry.refuses(&["BatchNormalization"], "reading the saved mean and variance of opsets before 14");
    registry.define("InstanceNormalization", 6, |b, node| group_norm(b, node, None));
    registry.define("GroupNormalization", 18, |b, node| {
        node.attribute("stash_type"); // Statistics are always kept in `f32` or wider.
        group_norm(
            b,
            node,
            Some(sizes(&[required(node.int("num_groups")?, "num_groups")?], "num_groups")?[0]),
        )
    });
    registry
        .define("LpNormalization", 1, |b, node| b.widened(node.input(0)?, |b, x| unit_length(b, node, x)));
    registry.define("LRN", 1, |b, node| b.widened(node.input(0)?, |b, x| local_response(b, node, x)));
    registry.define("MeanVarianceNormalization", 9, |b, node| {
        let listed = Some(node.ints("axes")?.unwrap_or(vec![0, 2, 3])).filter(|listed| !listed.is_empty());
        let (mut axes, epsilon) =
            (listed_axes(listed, b.shape_of(node.input(0)?)?.len())?, node.float("epsilon", 1e-9)?);
        axes.sort_unstable();
        b.widened(node.input(0)?, |b, x| standardised(b, x, axes, Some(epsilon)))
    });
    // ONNX Runtime has the first before opset 17, and the last under a name of its own.
    for (name, since, centred) in [
        ("LayerNormalization", 1, true),
        ("RMSNormalization", 23, false),
        ("SimplifiedLayerNormalization", 1, false),
    ] {
        registry.register(OpName::new("", name, since), move |b, node| layer_norm(b, node, centred));
    }
    for (name, log) in [("Softmax", false), ("LogSoftmax", true)] {
        registry.define(name, 1, move |b, node| {
            let x = node.input(0)?;
            let axis = axis(node.int("axis")?.unwrap_or(1), b.ty(x)?.shape.len())?;
            over_trailing_axes(b, x, axis, |b, lines| b.apply(Softmax { axis, log }, &[lines]))
        });
        registry.define(name, 13, move |b, node| {
            let axis = axis(node.int("axis")?.unwrap_or(-1), b.ty(node.input(0)?)?.shape.len())?;
            b.apply(Softmax { axis, log }, &node.inputs()?)
        });
    }
}

/// Does `steps` with all the axes after `axis` merged into that one.
pub(super) fn over_trailing_axes(
    b: &mut Builder<'_>,
    x: TensorId,
    axis: usize,
    steps: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    let shape = b.ty(x)?.shape;
    let lines = b.reshape(x, shape.select(0..axis).then(shape.select(axis..shape.len()).flattened()))?;
    let result = steps(b, lines)?;
    b.reshape(result, shape)
}

fn scaled_and_shifted(
    b: &mut Builder<'_>,
    x: TensorId,
    scale: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId, Error> {
    [(Mul, Some(scale)), (Add, bias)].into_iter().try_fold(x, |x, (function, operand)| {
        let Some(operand) = operand else { return Ok(x) };
        broadcast_layout(&b.ty(operand)?.shape, &b.ty(x)?.shape)?;
        b.apply(function, &[x, operand])
    })
}

/// The result, which has the scale's type; if it is `centred`, the mean; and one over the spread.
fn layer_norm(b: &mut Builder<'_>, node: &Request, centred: bool) -> Result<Vec<TensorId>, Error> {
    // Statistics are computed in `f32` or wider, so this is only the type that they are given in.
    let stash = node.int("stash_type")?;
    let (x, scale, axis) = (node.input(0)?, node.input(1)?, node_axis(b, node, -1)?);
    let (own, given) = (same_float(&[&b.ty(x)?])?, same_float(&[&b.ty(scale)?])?);
    let norm = Norm { axis, centred, epsilon: node.float("epsilon", 1e-5)?.into() };
    let wide = b.convert(x, if given.size() > own.size() { given } else { own })?;
    let normalised = over_trailing_axes(b, wide, axis, |b, lines| b.apply(norm, &[lines]))?;
    let (normalised, bias) =
        (b.convert(normalised, given)?, centred.then(|| node.optional_input(2)).flatten());
    let mut outputs = vec![scaled_and_shifted(b, normalised, scale, bias)?];
    if node.outputs() == 1 {
        return Ok(outputs);
    }
    let (stash, axes) = (stash.map_or(Ok(DType::F32), onnx_dtype)?, axis..b.shape_of(x)?.len());
    let x = b.convert(x, working_type(own))?;
    let variance = if centred {
        let [mean, _, variance] = moments(b, x, axes.collect())?;
        outputs.push(b.convert(mean, stash)?);
        variance
    } else {
        let squares = b.apply(Mul, &[x, x])?;
        b.reduce(ReduceKind::Mean, squares, axes)?
    };
    let spread = spread(b, node, variance)?;
    let inverse = b.apply(Reciprocal, &[spread])?;
    outputs.push(b.convert(inverse, stash)?);
    Ok(outputs)
}

fn spread(b: &mut Builder<'_>, node: &Request, variance: TensorId) -> Result<TensorId, Error> {
    let padded = b.with_scalar(Add, variance, node.float("epsilon", 1e-5)?)?;
    b.apply(Sqrt, &[padded])
}

/// The mean over some axes, each element's deviation from it, and the variance.
fn moments(b: &mut Builder<'_>, x: TensorId, axes: Vec<usize>) -> Result<[TensorId; 3], Error> {
    let mean = b.reduce(ReduceKind::Mean, x, axes.clone())?;
    let deviation = b.apply(Sub, &[x, mean])?;
    let squares = b.apply(Mul, &[deviation, deviation])?;
    Ok([mean, deviation, b.reduce(ReduceKind::Mean, squares, axes)?])
}

/// Outside training it is `x * factor + offset`, where both fold to one constant per channel.
fn batch_norm(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let momentum = node.float("momentum", 0.9)?;
    let training = if node.version() < 14 { node.outputs() > 1 } else { node.flag("training_mode", false)? };
    let ty = b.ty(node.input(0)?)?;
    require!(!ty.shape.is_empty(), "{ty} has no channels");
    let per_channel = node.flag("spatial", true)?;
    let is_pooled = |axis: &usize| *axis == 0 || (*axis > 1 && per_channel);
    let shape: Shape =
        (1..ty.shape.len()).map(|axis| if is_pooled(&axis) { 1 } else { ty.shape[axis] }).collect();
    let working = working_type(same_float(&[&ty])?);
    let mut statistic = |index: usize| {
        let shaped = b.reshape(node.input(index)?, &shape)?;
        b.convert(shaped, working)
    };
    let (scale, bias, mean, variance) = (statistic(1)?, statistic(2)?, statistic(3)?, statistic(4)?);
    let x = b.convert(node.input(0)?, working)?;
    let (mut outputs, mut own) = (Vec::new(), None);
    if training {
        let [own_mean, deviation, own_variance] =
            moments(b, x, (0..ty.shape.len()).filter(is_pooled).collect())?;
        for (index, running, own) in [(3, mean, own_mean), (4, variance, own_variance)] {
            let shares = [b.affine(running, momentum, 0.0)?, b.affine(own, 1.0 - momentum, 0.0)?];
            let (updated, given) = (b.apply(Add, &shares)?, b.ty(node.input(index)?)?);
            let updated = b.reshape(updated, given.shape)?;
            outputs.push(b.convert(updated, given.dtype)?);
        }
        own = Some((deviation, own_variance));
    }
    let spread = spread(b, node, own.map_or(variance, |(_, variance)| variance))?;
    let factor = b.apply(Div, &[scale, spread])?;
    let result = if let Some((deviation, _)) = own {
        scaled_and_shifted(b, deviation, factor, Some(bias))?
    } else {
        let moved = b.apply(Mul, &[mean, factor])?;
        let offset = b.apply(Sub, &[bias, moved])?;
        scaled_and_shifted(b, x, factor, Some(offset))?
    };
    outputs.insert(0, b.convert(result, ty.dtype)?);
    Ok(outputs)
}

/// Normalises each example's channels in groups, or else each on its own.
fn group_norm(b: &mut Builder<'_>, node: &Request, groups: Option<usize>) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let shape = b.shape_of(x)?;
    require!(shape.len() >= 2, "the shape {shape} has no channels");
    let (channels, count) = (shape[1], groups.unwrap_or(shape[1]));
    require!(channels.is_multiple_of(count), "{channels} channels do not fall into {count} groups");
    let members = channels.checked_div(count).unwrap_or(0);
    let line = Shape::from([members]).then(shape.select(2..shape.len())).flattened();
    let lines = b.reshape(x, shape.select([0]).then([count]).then(line))?;
    let lines =
        b.apply(Norm { axis: 2, centred: true, epsilon: node.float("epsilon", 1e-5)?.into() }, &[lines])?;
    let normalised = b.reshape(lines, &shape)?;
    let mut per_channel = |index: usize, what: &str| {
        let mut given = node.input(index)?;
        // At first there was one value for each group.
        if groups.is_some() && node.version() < 21 {
            given = b.repeated(b.shaped(given, what, &[count])?, &[(1i64.into(), members)])?;
        }
        b.reshape(b.shaped(given, what, &[channels])?, along(shape.len() - 1, 0, channels))
    };
    let (scale, bias) = (per_channel(1, "scale")?, per_channel(2, "bias")?);
    scaled_and_shifted(b, normalised, scale, Some(bias))
}

fn unit_length(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    let length = norm(b, x, vec![node_axis(b, node, -1)?], node.int("p")?.unwrap_or(2))?;
    // What has no length becomes zero.
    let (is_zero, endless) = (b.with_scalar(Equal, length, 0.0)?, b.scalar_like(f64::INFINITY, x)?);
    let divisor = b.apply(Select, &[is_zero, endless, length])?;
    b.apply(Div, &[x, divisor])
}

/// `x` less its mean, and over its spread if there is an `epsilon` to add to that.
pub(super) fn standardised(
    b: &mut Builder<'_>,
    x: TensorId,
    axes: Vec<usize>,
    epsilon: Option<f64>,
) -> Result<TensorId, Error> {
    let [_, deviation, variance] = moments(b, x, axes)?;
    let Some(epsilon) = epsilon else { return Ok(deviation) };
    let spread = b.apply(Sqrt, &[variance])?;
    let divisor = b.affine(spread, 1.0, epsilon)?;
    b.apply(Div, &[deviation, divisor])
}

fn local_response(b: &mut Builder<'_>, node: &Request, x: TensorId) -> Result<TensorId, Error> {
    let shape = b.shape_of(x)?;
    require!(shape.len() >= 2, "the shape {shape} has no channels");
    let size = sizes(&[required(node.int("size")?, "size")?], "size")?[0];
    let (alpha, beta, bias) =
        (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?, node.float("bias", 1.0)?);
    // The channels become the rows of an image whose own channels are the positions.
    let squares = b.apply(Mul, &[x, x])?;
    let rows = b.reshape(squares, shape.select(0..2).then(shape.select(2..shape.len()).flattened()))?;
    let image = b.transpose_matrices(rows)?;
    let windows = vec![Window { before: size.saturating_sub(1) / 2, after: size / 2, ..Window::new(size) }];
    let means = b.apply(Pool { kind: PoolKind::AverageWithPadding, windows, ceil_mode: false }, &[image])?;
    let means = b.transpose_matrices(means)?;
    let means = b.reshape(means, shape)?;
    let base = b.affine(means, alpha, bias)?;
    let factor = if bias > 0.0 && alpha >= 0.0 {
        // Kernels have these, and no general power.
        let log = b.apply(Log, &[base])?;
        let scaled = b.affine(log, -beta, 0.0)?;
        b.apply(Exp, &[scaled])?
    } else {
        b.with_scalar(Pow, base, -beta)?
    };
    b.apply(Mul, &[x, factor])
}
