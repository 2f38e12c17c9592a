//! Computing at compile time what does not depend on the inputs.

use ir_core::OpId;
use ops::{Builder, Function, Graph, OpKind, Signature, View};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// The largest constant that one fold makes.
const MAX_BYTES: usize = 64 << 20;
/// The most work that one fold does. Reference evaluation takes about a second over it.
const MAX_FLOPS: u64 = 1 << 26;
/// A smaller tensor is no weight worth keeping narrow, or keeping as a view.
const SMALL_BYTES: usize = 16 << 10;

/// The bytes that folding an op would make, or as many as would take as long to make.
pub(super) fn cost(graph: &Graph, op: OpId) -> usize {
    let node = &graph[op];
    let is_constant = node.inputs().iter().all(|&input| Weight::of(graph, input).is_some());
    if !is_constant || matches!(node.op().kind(), OpKind::View(View::Reshape(_))) {
        return 0;
    }
    let flops = Signature::of(graph, op).map_or(0, |signature| node.op().flops(&signature));
    graph[graph.result(op)].ty().byte_len().max(flops.try_into().unwrap_or(usize::MAX))
}

pub(super) fn fold(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (node, result) = (&graph[op], graph[graph.result(op)].ty());
    let weights = node
        .inputs()
        .iter()
        .map(|&input| Weight::of(graph, input).filter(|weight| graph[weight.root].constant().is_some()));
    let weights = some!(weights.collect::<Option<Vec<_>>>());
    let is_small = result.byte_len() <= SMALL_BYTES;
    let varies = node.op().needs_run(std::slice::from_ref(result))
        || node.inputs().iter().any(|&input| graph[input].shape().is_ranged());
    let worthwhile = match node.op().kind() {
        _ if varies || weights.iter().any(Weight::is_conditional) => false,
        OpKind::Call(_) | OpKind::Control(_) => false,
        OpKind::View(View::Reshape(_)) if weights[0].views.is_empty() => true,
        // A view of a weight costs nothing, and its reader may want it in yet another order.
        OpKind::View(_) => is_small,
        // Narrow weights stay narrow in memory.
        OpKind::BlockDequantise(_) => is_small,
        OpKind::Function(Function::Cast(dtype)) => {
            let from = weights[0].data.ty().dtype;
            // Sums of products of integers are exact, which a method for floats would not keep.
            let is_quantised = from.is_integer() && super::widening::becomes_weights(graph, graph.result(op));
            (is_small && !is_quantised) || dtype.size() <= from.size() || from == ir_core::DType::Bool
        }
        _ => result.byte_len() <= MAX_BYTES && node.op().flops(&Signature::of(graph, op)?) <= MAX_FLOPS,
    };
    // A broadcast input is written out in full to be evaluated.
    let too_large = |(&input, weight): (_, &Weight<'_>)| {
        !weight.views.is_empty() && b.ty(input).is_ok_and(|ty| ty.byte_len() > MAX_BYTES)
    };
    if !worthwhile || node.inputs().iter().zip(&weights).any(too_large) {
        return Ok(None);
    }
    let values = weights.iter().map(Weight::value).collect::<Result<Vec<_>, _>>()?;
    let value = match node.op().kind() {
        OpKind::View(View::Reshape(_)) => values[0].reinterpreted(result.clone())?,
        // What fails is left to run time, since it may be in a branch that is never taken.
        _ => some!(ops::evaluate_op(&**node.op(), &values).ok()).remove(0),
    };
    Ok(Some(b.constant(value)))
}
