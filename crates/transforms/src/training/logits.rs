//! Leaving out the softmax that a model ends in, since cross-entropy takes one itself.

use ir_core::{AxisSlice, Shape, TensorId};
use ops::{Function, Op, OpKind, Softmax, View};

use super::writer::{Built, Writer};

/// What the output would be without a softmax over its classes, which may lie behind views and casts.
pub(super) fn logits(w: &mut Writer<'_>, output: TensorId, class_axis: usize) -> Built {
    let (graph, mut tensor, mut axis, mut after) = (w.graph(), output, class_axis, Vec::new());
    while let Some(node) = graph[tensor].producer().map(|op| &graph[op]) {
        let &[input] = node.inputs() else { break };
        if *node.op() == (Softmax { axis, log: false }).into() {
            return after.into_iter().rev().try_fold(input, |logits, op| w.op(op, &[logits]));
        }
        match axis_before(node.op(), graph[input].shape(), graph[tensor].shape(), axis) {
            Some(before) if graph[input].dtype().is_float() => (tensor, axis) = (input, before),
            _ => break,
        }
        after.push(node.op().clone());
    }
    Ok(output)
}

/// The axis of its input whose lines an op passes on, whole, as those along this axis of its output.
fn axis_before(op: &Op, input: &Shape, output: &Shape, axis: usize) -> Option<usize> {
    let line = |shape: &Shape, axis: usize| (shape[axis], shape[axis..].iter().product::<usize>());
    match op.kind() {
        OpKind::Function(Function::Cast(_)) | OpKind::View(View::Copy) => Some(axis),
        OpKind::View(View::Transpose(order)) => Some(order[axis]),
        OpKind::View(View::Slice(slices)) => {
            (slices[axis] == AxisSlice::from(0..input[axis])).then_some(axis)
        }
        OpKind::View(View::Reshape(_)) => {
            (0..input.len()).find(|&own| line(input, own) == line(output, axis))
        }
        _ => None,
    }
}
