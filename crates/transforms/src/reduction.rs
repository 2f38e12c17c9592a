//! Tiling along a reduction axis: partial results, and merging them.

use std::ops::Range;

use ir_core::{OpId, Size, TensorId};
use ops::{Builder, Function, Graph, OpKind, Reduce, ReduceKind, ReductionAxes, Signature, TiledOp};

/// The reduction axes along which an op may be tiled, best first.
pub(crate) fn axes(graph: &Graph, op: OpId) -> Vec<ReductionAxes> {
    let Ok(signature) = Signature::of(graph, op) else { return Vec::new() };
    let mut all = graph[op].op().reduction_axes(&signature);
    // Rounding each partial sum to half precision would lose what the whole sum keeps.
    all.retain(|reduction| {
        matches!(reduction.merge, ReduceKind::Max | ReduceKind::Min)
            || signature.outputs()[0].dtype.size() >= 4
    });
    all
}

/// How many parts an op's reduction can be cut into.
pub(crate) fn parts(graph: &Graph, op: OpId, reduction: &ReductionAxes) -> usize {
    Signature::of(graph, op).map_or(0, |signature| reduction.parts(&signature))
}

/// The op over some of those parts.
pub(crate) fn partial(
    graph: &Graph,
    op: OpId,
    reduction: &ReductionAxes,
    taken: Range<usize>,
) -> Option<TiledOp> {
    let inputs = reduction.boxes(&Signature::of(graph, op).ok()?, taken);
    Some(match graph[op].op().kind() {
        // A mean is divided once, at the end. Dividing each part would round a mean that is exactly a whole number.
        OpKind::Reduce(Reduce { kind: ReduceKind::Mean, axes }) => {
            TiledOp::new(Reduce { kind: ReduceKind::Sum, axes: axes.clone() }, inputs)
        }
        _ => TiledOp::new(graph[op].op().clone().with_in_place(None), inputs),
    })
}

/// What the merged partial results of an op are divided by, if it is a mean.
pub(crate) fn divisor(graph: &Graph, op: OpId) -> Option<Size> {
    let OpKind::Reduce(Reduce { kind: ReduceKind::Mean, axes }) = graph[op].op().kind() else { return None };
    Some(graph[graph[op].inputs()[0]].shape().select(axes.iter().copied()).total())
}

/// Merges a partial result into `others`. The last one is given the [`divisor`].
pub(crate) fn merge(
    b: &mut Builder<'_>,
    kind: ReduceKind,
    divisor: Option<Size>,
    partial: TensorId,
    others: impl IntoIterator<Item = TensorId>,
) -> Result<TensorId, ops::Error> {
    let merged =
        others.into_iter().try_fold(partial, |merged, other| b.apply(kind.function(), &[merged, other]))?;
    divisor.map_or(Ok(merged), |divisor| b.with_size(Function::Div, merged, divisor))
}
