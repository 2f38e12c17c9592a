//! Folding a batch norm into the linear op before it.
//!
//! The result is always `linear * scale + bias`, with constants for both. A back end multiplies the scale
//! into the weights as it packs them, which saves a copy of the weights here.

use ir_core::{DType, OpId, TensorId};
use ops::Function::{self, Add, Mul};
use ops::{Builder, Graph, OpKind};

use super::Rewritten;
use super::matching::{Matching, some};

/// Constants with more elements are not per channel, and are left where they are.
const MAX_CHANNELS: usize = 1 << 14;

/// Larger constants are no statistics. They could overflow when merged, or be there in order to round.
const MAX_MAGNITUDE: f64 = 1e6;

pub(super) fn fold_into_linear(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (outer, middle, last) = some!(with_constant(graph, graph.result(op)));
    let (inner, x, first) = some!(with_constant(graph, middle).filter(|_| graph.is_private(middle)));
    let below =
        with_constant(graph, x).filter(|&(function, ..)| function == Mul).map_or(x, |(_, below, _)| below);
    let is_linear = matches!(graph.made_by(below), Some((OpKind::Conv(_) | OpKind::MatMul(_), _)));
    let combined = graph[first].shape().broadcast(graph[last].shape()).map(|shape| shape.element_count());
    // Rounding would magnify a change in the last bit.
    let is_rounded =
        graph.successors(op).any(|reader| *graph[reader].op().kind() == OpKind::Function(Function::Round));
    if !is_linear
        || is_rounded
        || !matches!(graph[x].dtype(), DType::F32 | DType::F64)
        || combined > Some(MAX_CHANNELS)
    {
        return Ok(None);
    }
    Ok(Some(match (inner, outer) {
        (Add, Mul) => {
            let (scaled, bias) = (b.apply(Mul, &[x, last])?, b.apply(Mul, &[first, last])?);
            b.apply(Add, &[scaled, bias])?
        }
        (Mul, Add) => return Ok(None),
        _ => {
            let both = b.apply(outer, &[first, last])?;
            b.apply(outer, &[x, both])?
        }
    }))
}

/// The function, the variable and the modest constant, if the tensor is `x + c` or `x * c`.
fn with_constant(graph: &Graph, tensor: TensorId) -> Option<(Function, TensorId, TensorId)> {
    let is_fit = |constant: TensorId| {
        let small =
            graph[constant].constant().filter(|value| value.ty().shape.element_count() <= MAX_CHANNELS);
        small.is_some_and(|value| {
            ops::Scalar::elements(value).all(|element| element.to_f64().abs() < MAX_MAGNITUDE)
        })
    };
    [Add, Mul].into_iter().find_map(|function| {
        let [x, constant] = graph.either_way(tensor, function).find(|&[_, constant]| is_fit(constant))?;
        Some((function, x, constant))
    })
}
