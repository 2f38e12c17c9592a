//! Narrow weights, and the arithmetic that widens them.
//!
//! It is never folded. It is brought to the form `Cast(weight) - zero`, right before the product that reads it, where
//! a back end can do it as it reads.

use ir_core::{DType, Data, Layout, OpId, Shape, TensorId, TensorType};
use ops::Function::{Cast, Dequantise, Mul, Sub};
use ops::{Builder, Error, Gather, Graph, OpKind, View};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// The most ops from a narrow tensor to what reads it.
const MAX_DEPTH: usize = 6;

/// Whether a tensor is a narrow weight made wider, and perhaps then shifted and scaled by constants.
pub(super) fn is_widened(graph: &Graph, tensor: TensorId) -> bool {
    let step = |&tensor: &TensorId| match graph.made_by(tensor)? {
        (OpKind::Function(Cast(_)), &[x]) => Some(x),
        (OpKind::Function(Sub | Mul), &[x, constant]) => {
            (graph[constant].constant().is_some() && graph[x].ty() == graph[tensor].ty()).then_some(x)
        }
        _ => None,
    };
    let root = std::iter::successors(Some(tensor), step).take(MAX_DEPTH).last().unwrap_or(tensor);
    Weight::of(graph, root).is_some() && graph[root].dtype().size() < graph[tensor].dtype().size()
}

/// Whether a tensor goes, by a few elementwise steps and views, into a product as its weights.
pub(super) fn becomes_weights(graph: &Graph, tensor: TensorId) -> bool {
    let first_reader = |tensor: TensorId| graph[tensor].consumers().next();
    let next = |port: &ir_core::Port| match graph[port.op].op().kind() {
        OpKind::Function(Sub | Mul | Cast(_)) | OpKind::View(_) => first_reader(graph.result(port.op)),
        _ => None,
    };
    let last = std::iter::successors(first_reader(tensor), next).take(MAX_DEPTH).last();
    last.is_some_and(|port| {
        port.index == 1 && matches!(graph[port.op].op().kind(), OpKind::Conv(_) | OpKind::MatMul(_))
    })
}

/// A view of a widened weight, or a lookup in it, is done on the narrow one.
pub(super) fn pick_first(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (picking, mut operands) = (graph[op].op().clone(), graph[op].inputs().to_vec());
    let picks = matches!(
        picking.kind(),
        OpKind::View(View::Reshape(_) | View::Transpose(_) | View::Slice(_)) | OpKind::Gather(_)
    );
    if !picks || graph[operands[0]].shape().is_ranged() || !is_widened(graph, operands[0]) {
        return Ok(None);
    }
    let Some((&OpKind::Function(function), inputs)) = graph.made_by(operands[0]) else { return Ok(None) };
    let (mut inputs, shape) = (inputs.to_vec(), graph[operands[0]].shape().clone());
    if let Some(constant) = inputs.get_mut(1) {
        *constant = match *picking.kind() {
            OpKind::View(ref view) => some!(seen_through(b, *constant, &shape, view)?),
            OpKind::Gather(gather) => looked_up(b, *constant, shape.len(), gather, operands[1])?,
            _ => return Ok(None),
        };
    }
    operands[0] = inputs[0];
    inputs[0] = b.apply(picking, &operands)?;
    // Building it otherwise would fold a small one.
    b.insert(function, &inputs).map(|op| Some(b.graph().result(op)))
}

/// What a view makes of a constant that broadcasts to `shape`, without the repeats.
fn seen_through(b: &mut Builder<'_>, constant: TensorId, shape: &Shape, view: &View) -> Rewritten {
    let value = some!(b.graph()[constant].constant());
    let seen =
        some!(Layout::dense(&value.ty().shape).broadcast(shape).and_then(|layout| view.layout(&layout)));
    let thin = |layout: Layout, axis: usize| match (layout.strides()[axis], layout.shape()[axis]) {
        (0, 1..) => layout.sliced(axis, (0..1).into()),
        _ => Some(layout),
    };
    let thin = some!((0..seen.shape().len()).try_fold(seen, thin));
    let elements: Vec<_> = value.scalars().collect();
    let ty = TensorType::new(value.ty().dtype, thin.shape());
    Ok(Some(b.constant(Data::from_scalars(ty, thin.positions().map(|position| elements[position]))?)))
}

/// What goes with the slices of a lookup, of a constant that broadcasts to a table of this rank.
fn looked_up(
    b: &mut Builder<'_>,
    constant: TensorId,
    rank: usize,
    gather: Gather,
    indices: TensorId,
) -> Result<TensorId, Error> {
    let own = b.ty(constant)?.shape;
    let shape = [&vec![1; rank - own.len()][..], &own].concat();
    if shape[gather.axis] == 1 {
        let ones = vec![1; b.ty(indices)?.shape.len()];
        return b.reshape(constant, [&shape[..gather.axis], &ones, &shape[gather.axis + 1..]].concat());
    }
    let table = b.reshape(constant, shape)?;
    b.apply(gather, &[table, indices])
}

/// A scale for each output channel of widened weights is applied to the product instead.
pub(super) fn scale_last(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let &[x, scaled] = graph[op].inputs() else { return Ok(None) };
    let rank = graph[scaled].shape().len();
    // The axis of the weights that the channels lie along, and how many axes of the result follow theirs.
    let (axis, after) = match graph[op].op().kind() {
        OpKind::MatMul(_) => (rank - 1, 0),
        OpKind::Conv(conv) if conv.transposed.is_none() => (0, rank - 2),
        OpKind::Conv(conv) => (if conv.groups == 1 { 1 } else { rank }, rank - 2),
        _ => return Ok(None),
    };
    // In half precision the unscaled sums could overflow.
    let fits = graph[scaled].dtype() == DType::F32 && is_widened(graph, scaled);
    let [weights, scale] = some!(graph.arguments(scaled, Mul).filter(|_| fits));
    let (factors, own) = (some!(graph[scale].constant()), graph[scale].shape());
    let is_by_channel = (rank - own.len()..).zip(own.iter()).all(|(other, &len)| len == 1 || other == axis);
    if !is_by_channel || !factors.scalars().all(|factor| factor.to_f64().is_finite()) {
        return Ok(None);
    }
    let (product, shape) = (graph[op].op().clone(), [vec![own.element_count()], vec![1; after]].concat());
    let factors = [b.apply(product, &[x, weights])?, b.reshape(scale, shape)?];
    b.apply(Mul, &factors).map(Some)
}

/// A weight is dequantised by separate ops, which the other rules here can then move.
pub(super) fn dequantise_as_read(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, kind) = (b.graph(), OpKind::Function(Dequantise));
    let inputs: [_; 3] = some!(graph.arguments(graph.result(op), Dequantise));
    some!(Weight::of(graph, inputs[0]));
    b.decomposed(&kind, &inputs, DType::F32)
}
