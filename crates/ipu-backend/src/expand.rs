//! Writing out ops whose chunks would each need too much of an input.

use ir_core::{DType, TensorId};
use ops::{Attention, Builder, Error, Function, Graph, MatMul, Norm, OpKind, Reduce, ReduceKind, Softmax};

use crate::Machine;

/// A softmax or a norm is written out if one of its lines takes more than this part of a tile.
const LONGEST_LINE: usize = 16;

/// Replaces attention, quantised ops, and any softmax or norm along a very long axis, by ops that spread over tiles.
/// Says how many it replaced.
pub(crate) fn expand(graph: &mut Graph, machine: &Machine) -> Result<usize, Error> {
    let (mut pending, mut count) = (graph.ops_since(0), 0);
    while let Some(op) = pending.pop() {
        let (node, first_new) = (graph[op].clone(), graph.op_bound());
        let (&[x, ..], &[old]) = (node.inputs(), node.outputs()) else { continue };
        let ty = graph[x].ty().clone();
        let is_long = |axis: usize| ty.shape[axis] > machine.tile_bytes / LONGEST_LINE / ty.dtype.size();
        let sums = ops::sum_type(graph, &node);
        let b = &mut Builder::replacing(graph, op)?;
        let new = match node.op().kind() {
            OpKind::Attention(op) => attention(b, op, node.inputs())?,
            OpKind::Softmax(op) if is_long(op.axis) => widened(b, x, |b, x| softmax(b, op, x))?,
            OpKind::Norm(op) if is_long(op.axis) => widened(b, x, |b, x| norm(b, op, x))?,
            kind => match b.decomposed(kind, node.inputs(), sums)? {
                Some(new) => new,
                None => continue,
            },
        };
        graph.rename_tensor(new, graph[old].name().to_owned())?;
        graph.replace_uses(old, new)?;
        graph.remove_op(op)?;
        pending.extend(graph.ops_since(first_new));
        count += 1;
    }
    Ok(count)
}

/// A tile could seldom hold all the keys and values of a head, whereas the chip easily holds the scores.
fn attention(b: &mut Builder<'_>, op: &Attention, inputs: &[TensorId]) -> Result<TensorId, Error> {
    let queries = b.with_scalar(Function::Mul, inputs[0], op.scale.to_f64())?;
    let keys = b.transpose_matrices(inputs[1])?;
    let scores = b.apply(MatMul, &[queries, keys])?;
    let weights =
        b.mask_scores(op, scores, &inputs[3..]).and_then(|masked| b.attention_weights(op, masked))?;
    b.apply(MatMul, &[weights, inputs[2]])
}

/// Builds in at least single precision, since long sums would overflow or stall in less.
fn widened(
    b: &mut Builder<'_>,
    x: TensorId,
    build: impl FnOnce(&mut Builder<'_>, TensorId) -> Result<TensorId, Error>,
) -> Result<TensorId, Error> {
    let dtype = b.ty(x)?.dtype;
    let wide = b.apply(Function::Cast(if dtype == DType::F64 { dtype } else { DType::F32 }), &[x])?;
    let result = build(b, wide)?;
    b.apply(Function::Cast(dtype), &[result])
}

fn along(b: &mut Builder<'_>, kind: ReduceKind, axis: usize, x: TensorId) -> Result<TensorId, Error> {
    b.apply(Reduce { kind, axes: vec![axis] }, &[x])
}

fn softmax(b: &mut Builder<'_>, &Softmax { axis, log }: &Softmax, x: TensorId) -> Result<TensorId, Error> {
    let largest = along(b, ReduceKind::Max, axis, x)?;
    let shifted = b.apply(Function::Sub, &[x, largest])?;
    let powers = b.apply(Function::Exp, &[shifted])?;
    let total = along(b, ReduceKind::Sum, axis, powers)?;
    if !log {
        return b.apply(Function::Div, &[powers, total]);
    }
    let total = b.apply(Function::Log, &[total])?;
    b.apply(Function::Sub, &[shifted, total])
}

fn norm(
    b: &mut Builder<'_>,
    &Norm { axis, centred, epsilon }: &Norm,
    mut x: TensorId,
) -> Result<TensorId, Error> {
    let len = b.ty(x)?.shape[axis] as f64;
    let mean = |b: &mut Builder<'_>, x| {
        let total = along(b, ReduceKind::Sum, axis, x)?;
        b.with_scalar(Function::Div, total, len)
    };
    // The second pass takes off what the first mean lost to rounding, so that a constant line is all zeros.
    for _ in 0..if centred { 2 } else { 0 } {
        let centre = mean(b, x)?;
        x = b.apply(Function::Sub, &[x, centre])?;
    }
    let squares = b.apply(Function::Mul, &[x, x])?;
    let variance = mean(b, squares)?;
    let padded = b.with_scalar(Function::Add, variance, epsilon.to_f64())?;
    let deviation = b.apply(Function::Sqrt, &[padded])?;
    b.apply(Function::Div, &[x, deviation])
}
