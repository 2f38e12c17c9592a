//! Activations that stay floats, so that gradients reach the layers before their quantisers.

use ir_core::{DType, OpId, TensorId};
use ops::Function::{Cast, Clip, Dequantise, Mul, Quantise, Sub};
use ops::{Builder, Graph, MatMul, OpKind, View};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// The floats, the scale and the zero point that made some integers.
fn quantised_from(graph: &Graph, steps: TensorId) -> Option<[TensorId; 3]> {
    graph.arguments(steps, Quantise(graph[steps].dtype()))
}

/// All that is left of a quantiser and its dequantiser is their range.
pub(super) fn only_clip(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let [steps, scale, zero] = some!(graph.arguments(graph.result(op), Dequantise));
    let [x, own_scale, own_zero] = some!(quantised_from(graph, steps));
    let numbers = [scale, zero].map(|own| graph.number(own));
    let ([Some(scale), Some(zero)], Some((low, high))) = (numbers, graph[steps].dtype().bounds()) else {
        return Ok(None);
    };
    if numbers != [own_scale, own_zero].map(|own| graph.number(own))
        || scale <= 0.0
        || graph[x].ty() != graph[graph.result(op)].ty()
    {
        return Ok(None);
    }
    let [low, high] = [low, high].map(|bound| b.scalar_like((bound as f64 - zero) * scale, x));
    b.apply(Clip, &[x, low?, high?]).map(Some)
}

/// A product whose input is quantised by its own range, and whose sums are scaled back, takes the floats instead.
pub(super) fn float_product(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let origin = |x: TensorId| {
        let before = |&x: &TensorId| {
            graph
                .made_by(x)
                .filter(|(kind, _)| matches!(kind, OpKind::View(View::Reshape(_))))
                .map(|(_, inputs)| inputs[0])
        };
        std::iter::successors(Some(x), before).last()
    };
    let found = graph.either_way(graph.result(op), Mul).find_map(|[sums, factor]| {
        let [sums] = graph.arguments(sums, Cast(DType::F32))?;
        let (OpKind::IntegerMatMul(_), &[steps, weights, _, zero]) = graph.made_by(sums)? else {
            return None;
        };
        let [x, scale, _] = quantised_from(graph, steps).filter(|_| Weight::of(graph, weights).is_some())?;
        let [_, of_weights] = graph.either_way(factor, Mul).find(|&[own, _]| origin(own) == origin(scale))?;
        Some((x, [weights, zero], of_weights))
    });
    let (x, stored, scale) = some!(found);
    let [weights, zero] = stored.map(|own| b.apply(Cast(DType::F32), &[own]));
    let product = b.apply(Sub, &[weights?, zero?]).and_then(|weights| b.apply(MatMul, &[x, weights]))?;
    b.apply(Mul, &[product, scale]).map(Some)
}
