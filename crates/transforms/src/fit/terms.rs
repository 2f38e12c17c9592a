//! Sums, and the like, that are worked out a part at a time.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{Builder, Function, Graph, OpKind, Reduce, ReduceKind, ReductionAxes, Signature, TiledOp};

use super::block;

/// The ways in which an op may be so worked out, best first.
pub(super) fn of(graph: &Graph, op: OpId) -> Vec<ReductionAxes> {
    let Ok(signature) = Signature::of(graph, op) else { return Vec::new() };
    let mut all = graph[op].op().reduction_axes(&signature);
    // Rounding each partial sum to half precision would lose what the whole sum keeps.
    all.retain(|terms| {
        matches!(terms.merge, ReduceKind::Max | ReduceKind::Min) || signature.outputs()[0].dtype.size() >= 4
    });
    all
}

/// An op over just some of its terms. `taken` picks them, given how many there are.
pub(super) fn piece(
    graph: &Graph,
    op: OpId,
    terms: &ReductionAxes,
    taken: impl Fn(usize) -> Range<usize>,
) -> TiledOp {
    let part = |(&input, &axis): (&TensorId, &usize)| {
        let shape = graph[input].shape();
        block::with_range(&shape.whole_box(), axis, taken(shape[axis]))
    };
    let inputs = graph[op].inputs().iter().zip(&terms.axes).map(part).collect();
    match graph[op].op().kind() {
        // A mean is divided once, at the end. Shares of means would not add up to a whole number where it is one.
        OpKind::Reduce(Reduce { kind: ReduceKind::Mean, axes }) => {
            TiledOp::new(Reduce { kind: ReduceKind::Sum, axes: axes.clone() }, inputs)
        }
        _ => TiledOp::new(graph[op].op().clone().with_in_place(None), inputs),
    }
}

/// What the merged pieces of an op are divided by, if it is a mean.
pub(super) fn divisor(graph: &Graph, op: OpId) -> Option<usize> {
    let OpKind::Reduce(Reduce { kind: ReduceKind::Mean, axes }) = graph[op].op().kind() else { return None };
    Some(axes.iter().map(|&axis| graph[graph[op].inputs()[0]].shape()[axis]).product())
}

/// Merges the result of one piece with what there is already. The last piece brings the [`divisor`].
pub(super) fn merge(
    b: &mut Builder<'_>,
    kind: ReduceKind,
    divisor: Option<usize>,
    partial: TensorId,
    others: impl IntoIterator<Item = TensorId>,
) -> Result<TensorId, ops::Error> {
    let merged =
        others.into_iter().try_fold(partial, |merged, other| b.apply(kind.function(), &[merged, other]))?;
    divisor.map_or(Ok(merged), |divisor| b.with_scalar(Function::Div, merged, divisor as f64))
}
