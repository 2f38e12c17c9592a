//! Weights that are packed in blocks are read where they lie, and never dequantised whole.

use ir_core::{OpId, TensorId};
use ops::{BlockDequantise, BlockMatMul, Builder, Gather, Graph, OpKind, View};

use super::matching::{Matching, Rewritten, some};

/// The op and the inputs that a matrix is dequantised by, if it lacks no more than the padding of its last block.
fn packed(graph: &Graph, matrix: TensorId) -> Option<(BlockDequantise, [TensorId; 3])> {
    let padded = match graph.made_by(matrix)? {
        (OpKind::View(View::Slice(slices)), &[padded])
            if slices.iter().all(|slice| (slice.start, slice.step) == (0, 1)) =>
        {
            padded
        }
        _ => matrix,
    };
    let (&OpKind::BlockDequantise(op), &[codes, scales, zeros]) = graph.made_by(padded)? else { return None };
    let (&[rows, len], &[all_rows, blocks, bytes]) = (&graph[matrix].shape()[..], &graph[codes].shape()[..])
    else {
        return None;
    };
    (rows == all_rows && !graph[matrix].shape().is_ranged() && len.div_ceil(bytes * 8 / op.bits) == blocks)
        .then_some((op, [codes, scales, zeros]))
}

pub(super) fn product(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::MatMul(_), &[a, weights]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let Some((OpKind::View(View::Transpose(_)), &[rows])) = graph.made_by(weights) else { return Ok(None) };
    let (BlockDequantise { bits }, [codes, scales, zeros]) = some!(packed(graph, rows));
    b.apply(BlockMatMul { bits, rounds_input: false }, &[a, codes, scales, zeros]).map(Some)
}

pub(super) fn look_up_first(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Gather(gather @ Gather { axis: 0 }), &[table, indices]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let ((dequantise, mut inputs), len) = (some!(packed(graph, table)), graph[table].shape()[1]);
    for input in &mut inputs {
        if !b.ty(*input)?.shape.is_empty() {
            *input = b.apply(gather, &[*input, indices])?;
        }
    }
    let rows = b.apply(dequantise, &inputs)?;
    b.slice(rows, b.ty(indices)?.shape.len(), 0..len).map(Some)
}
