//! Recognising softmax and its logarithm.

use ir_core::{OpId, TensorId};
use ops::Function::{Div, Exp, Log, Sub};
use ops::{Builder, Graph, OpKind, Reduce, ReduceKind, Softmax};

use super::matching::{Matching, Rewritten, some};

/// `exp(d) / sum(exp(d))` or `d - log(sum(exp(d)))`, where `d` is `x - max(x)`.
pub(super) fn recognise(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, result) = (b.graph(), b.graph().result(op));
    let quotient = || {
        let [powers, total] = graph.arguments(result, Div)?;
        Some((graph.arguments(powers, Exp)?, total, false))
    };
    let difference = || {
        let [shifted, logarithm] = graph.arguments(result, Sub)?;
        Some(([shifted], graph.arguments::<1>(logarithm, Log)?[0], true))
    };
    let ([shifted], total, log) = some!(quotient().or_else(difference));
    let ([x, largest], (powers, axis)) =
        (some!(graph.arguments(shifted, Sub)), some!(along_one_axis(graph, total, ReduceKind::Sum)));
    if graph.arguments(powers, Exp) != Some([shifted])
        || along_one_axis(graph, largest, ReduceKind::Max) != Some((x, axis))
    {
        return Ok(None);
    }
    b.apply(Softmax { axis, log }, &[x]).map(Some)
}

fn along_one_axis(graph: &Graph, tensor: TensorId, wanted: ReduceKind) -> Option<(TensorId, usize)> {
    let (OpKind::Reduce(Reduce { kind, axes }), &[x]) = graph.made_by(tensor)? else { return None };
    (*kind == wanted && axes.len() == 1).then(|| (x, axes[0]))
}
