//! Sums, and the like, that are worked out a part at a time.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{Builder, Function, Graph, Piece, ReduceKind, Signature, Terms};

use super::block;

/// The ways in which an op may be so worked out, best first.
pub(super) fn of(graph: &Graph, op: OpId) -> Vec<Terms> {
    let Ok(signature) = Signature::of(graph, op) else { return Vec::new() };
    let mut all = graph[op].op().terms(&signature);
    // Rounding each partial sum to half precision would lose what the whole sum keeps.
    all.retain(|terms| {
        matches!(terms.merge, ReduceKind::Max | ReduceKind::Min) || signature.outputs()[0].dtype.size() >= 4
    });
    all
}

/// An op over just some of its terms. `taken` picks them, given how many there are.
pub(super) fn piece(graph: &Graph, op: OpId, terms: &Terms, taken: impl Fn(usize) -> Range<usize>) -> Piece {
    let part = |(&input, &axis): (&TensorId, &usize)| {
        let shape = graph[input].shape();
        block::with_range(&shape.whole_box(), axis, taken(shape[axis]))
    };
    let inputs = graph[op].inputs().iter().zip(&terms.axes).map(part).collect();
    Piece::new(graph[op].op().clone().with_in_place(None), inputs)
}

/// Merges the result for one `share` of the terms with what there is already.
pub(super) fn merge(
    b: &mut Builder<'_>,
    kind: ReduceKind,
    share: f64,
    mut partial: TensorId,
    others: impl IntoIterator<Item = TensorId>,
) -> Result<TensorId, ops::Error> {
    if kind == ReduceKind::Mean {
        partial = b.with_scalar(Function::Mul, partial, share)?;
    }
    others.into_iter().try_fold(partial, |merged, other| b.apply(kind.function(), &[merged, other]))
}
