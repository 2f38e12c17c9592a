//! Ops between quantisers, computed on the integers themselves.
//!
//! An integer product leaves its sums as `f32` times one scale. The bias, the activation and the next quantiser stay
//! as the model has them, for a back end to fuse.

use ir_core::{DType, Data, OpId, Scalar, Shape, TensorId, TensorType};
use ops::Function::{Cast, Dequantise, Div, Mul, Quantise, Sub};
use ops::{Builder, Error, Graph, IntegerConv, IntegerMatMul, OpKind, PoolKind, View};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// A depthwise sum of more products of bytes is not exact in `f32`, and has no quick integer kernel.
const MAX_DEPTHWISE_TAPS: usize = 258;

/// An `f32` tensor as `(bytes - zero) * scale`.
struct Quantised {
    bytes: TensorId,
    /// `None` for one.
    scale: Option<TensorId>,
    zero: Zero,
}

enum Zero {
    Tensor(TensorId),
    Value(Data),
}

impl Quantised {
    fn of(graph: &Graph, tensor: TensorId) -> Option<Self> {
        let found = match graph.arguments(tensor, Dequantise) {
            Some([bytes, scale, zero]) => Self { bytes, scale: Some(scale), zero: Zero::Tensor(zero) },
            None => Self::of_weight(graph, tensor)?,
        };
        let (ty, stored) = (graph[tensor].ty(), graph[found.bytes].ty());
        (ty.dtype == DType::F32 && stored.dtype.is_byte() && stored.shape == ty.shape).then_some(found)
    }

    /// A weight is dequantised by separate ops, of which those that change nothing are gone.
    fn of_weight(graph: &Graph, tensor: TensorId) -> Option<Self> {
        let (steps, scale) =
            graph.arguments(tensor, Mul).map_or((tensor, None), |[steps, scale]| (steps, Some(scale)));
        let (wide, zero) =
            graph.arguments(steps, Sub).map_or((steps, None), |[wide, zero]| (wide, Some(zero)));
        let [bytes] =
            graph.arguments(wide, Cast(DType::F32)).filter(|&[bytes]| Weight::of(graph, bytes).is_some())?;
        let given = zero.map_or(Some(Data::scalar(0f32)), |zero| graph[zero].constant().cloned())?;
        let zero =
            Data::from_scalars(TensorType::new(graph[bytes].dtype(), &given.ty().shape), given.scalars())
                .ok()?;
        let is_held = zero.scalars().map(Scalar::to_f64).eq(given.scalars().map(Scalar::to_f64));
        is_held.then_some(Self { bytes, scale, zero: Zero::Value(zero) })
    }

    /// Whether the scale and the zero point vary along no other axis than this.
    fn varies_only_along(&self, graph: &Graph, axis: Option<usize>) -> bool {
        let zero = match &self.zero {
            Zero::Tensor(zero) => graph[*zero].shape(),
            Zero::Value(zero) => &zero.ty().shape,
        };
        let rank = graph[self.bytes].shape().len();
        let fits = |shape: &Shape| {
            (rank - shape.len()..).zip(shape.iter()).all(|(own, &len)| len == 1 || Some(own) == axis)
        };
        fits(zero) && self.scale.is_none_or(|scale| fits(graph[scale].shape()))
    }

    /// The zero point as a number or a list.
    fn zero_point(self, b: &mut Builder<'_>) -> Result<TensorId, Error> {
        let zero = match self.zero {
            Zero::Tensor(zero) => zero,
            Zero::Value(zero) => b.constant(zero),
        };
        listed(b, zero, 0)
    }
}

/// A tensor as a number, or as a list along an axis that `after` axes follow.
fn listed(b: &mut Builder<'_>, x: TensorId, after: usize) -> Result<TensorId, Error> {
    match b.ty(x)?.shape.element_count() {
        1 => b.reshape(x, []),
        count => b.reshape(x, [vec![count], vec![1; after]].concat()),
    }
}

/// Whether a scale is far enough from the ends of `f32` that it can be applied last. One that is computed is trusted.
fn is_modest(graph: &Graph, scale: TensorId) -> bool {
    let is_modest = |scale: f64| scale == 0.0 || scale.abs().log2().abs() < 60.0;
    graph[scale].constant().is_none_or(|scales| scales.scalars().map(Scalar::to_f64).all(is_modest))
}

pub(super) fn integer_product(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let &[x, weights] = graph[op].inputs() else { return Ok(None) };
    let shape = graph[weights].shape();
    // The axis of the weights that the channels lie along, and how many axes of the result follow theirs.
    let (product, axis, after): (ops::Op, _, _) = match graph[op].op().kind() {
        OpKind::MatMul(_) => (IntegerMatMul.into(), shape.len() - 1, 0),
        OpKind::Conv(conv) if conv.transposed.is_none() => {
            (IntegerConv(conv.clone()).into(), 0, shape.len() - 2)
        }
        _ => return Ok(None),
    };
    let depth = if after == 0 { shape[axis - 1] } else { shape[1..].iter().product() };
    let most = if after > 0 && shape[1] == 1 { MAX_DEPTHWISE_TAPS } else { i32::MAX as usize / (255 * 255) };
    let (x, weights) = (some!(Quantised::of(graph, x)), some!(Quantised::of(graph, weights)));
    let scales: Vec<_> = x.scale.into_iter().chain(weights.scale).collect();
    let fits = x.varies_only_along(graph, None) && weights.varies_only_along(graph, Some(axis));
    if !fits || depth > most || !scales.iter().all(|&scale| is_modest(graph, scale)) {
        return Ok(None);
    }
    let inputs = [x.bytes, weights.bytes, x.zero_point(b)?, weights.zero_point(b)?];
    let sums = b.apply(product, &inputs).and_then(|sums| b.apply(Cast(DType::F32), &[sums]))?;
    let scales = scales.into_iter().map(|scale| listed(b, scale, after)).collect::<Result<Vec<_>, _>>()?;
    let scale = match scales[..] {
        [] => return Ok(Some(sums)),
        [scale] => scale,
        _ => b.apply(Mul, &scales)?,
    };
    b.apply(Mul, &[sums, scale]).map(Some)
}

/// The inputs of the op that dequantises a tensor, if all its elements have one scale and one zero point.
fn by_tensor(graph: &Graph, tensor: TensorId) -> Option<[TensorId; 3]> {
    graph
        .arguments(tensor, Dequantise)
        .filter(|[_, scale, zero]| graph[*scale].shape().is_empty() && graph[*zero].shape().is_empty())
}

/// An average of dequantised bytes is their sum, as a depthwise convolution by ones, over a count.
pub(super) fn integer_average(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::Pool(pool), &[x]) = (graph[op].op().kind(), graph[op].inputs()) else { return Ok(None) };
    let (pool, ty, [bytes, scale, zero]) = (pool.clone(), graph[x].ty().clone(), some!(by_tensor(graph, x)));
    let taps: Shape = pool.windows.iter().map(|window| window.size).collect();
    let fits = pool.kind != PoolKind::Max && ty.dtype == DType::F32 && graph[bytes].dtype().is_byte();
    if !fits
        || taps.element_count() > MAX_DEPTHWISE_TAPS
        || ty.shape.contains(&0)
        || graph[graph.result(op)].shape().contains(&0)
    {
        return Ok(None);
    }
    let [one, no_offset] = [1i8, 0].map(|number| b.constant(Data::scalar(number)));
    let ones = b.expand(one, [&[ty.shape[1], 1], &taps[..]].concat())?;
    let sums = b.apply(IntegerConv(pool.summing_conv(&ty.shape)?), &[bytes, ones, zero, no_offset])?;
    let counts = b.pool_counts(&pool, &ty)?;
    let total = b.apply(Cast(DType::F32), &[sums]).and_then(|sums| b.apply(Mul, &[sums, scale]))?;
    b.apply(Div, &[total, counts]).map(Some)
}

/// What only picks or moves elements does so before they are dequantised.
pub(super) fn dequantise_later(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (picking, inputs) = (graph[op].op().clone(), graph[op].inputs());
    let [bytes, scale, zero] = some!(inputs.first().and_then(|&x| by_tensor(graph, x)));
    let alike =
        |&part: &TensorId| by_tensor(graph, part).filter(|own| own[1..] == [scale, zero]).map(|own| own[0]);
    let operands = match picking.kind() {
        OpKind::View(view) if *view != View::Copy => vec![bytes],
        OpKind::Concat(_) => some!(inputs.iter().map(alike).collect()),
        OpKind::Pad(_) if graph.number(inputs[1]) == Some(0.0) => vec![bytes, zero],
        // A window that is all padding gives minus infinity, which no integer stands for.
        OpKind::Pool(pool)
            if pool.kind == PoolKind::Max && graph.number(scale).is_some_and(|scale| scale > 0.0) =>
        {
            let meets_input = |own: &ops::Window| own.dilation == 1 && own.before.max(own.after) < own.size;
            some!(pool.windows.iter().all(meets_input).then(|| vec![bytes]))
        }
        _ => return Ok(None),
    };
    let picked = b.apply(picking, &operands)?;
    b.apply(Dequantise, &[picked, scale, zero]).map(Some)
}

/// The parts of a concatenation that were quantised in different ways are each quantised anew before they are joined.
pub(super) fn quantise_sooner(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Function(quantise @ Quantise(_)), &[whole, scale, zero]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let Some((&OpKind::Concat(concat), parts)) = graph.made_by(whole).filter(|_| graph.is_private(whole))
    else {
        return Ok(None);
    };
    if !graph[scale].shape().is_empty() || !graph[zero].shape().is_empty() {
        return Ok(None);
    }
    let mut parts = parts.to_vec();
    for part in &mut parts {
        *part = b.apply(quantise, &[*part, scale, zero])?;
    }
    b.apply(concat, &parts).map(Some)
}
