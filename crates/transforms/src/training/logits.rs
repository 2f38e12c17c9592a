//! Leaving out the softmax that a model ends in, since cross-entropy takes one itself.

use ir_core::{Shape, TensorId};
use ops::{Function, Gather, OpKind, View};

use super::writer::{Built, Writer};

/// The lines along an axis, told in a way that a reshape does not change.
#[derive(Clone, Copy, PartialEq)]
struct Lines {
    len: usize,
    stride: usize,
}

impl Lines {
    fn along(shape: &Shape, axis: usize) -> Self {
        Self { len: shape[axis], stride: shape[axis + 1..].iter().product() }
    }

    fn axis_in(self, shape: &Shape) -> Option<usize> {
        (0..shape.len()).find(|&axis| Self::along(shape, axis) == self)
    }
}

/// What the output would be without a softmax over its classes, which may lie behind views, gathers and casts.
/// The casts are left out too, since a type that holds probabilities may not hold logits.
pub(super) fn logits(w: &mut Writer<'_>, output: TensorId, class_axis: usize) -> Built {
    let (graph, mut tensor, mut after) = (w.graph(), output, Vec::new());
    let mut lines = Lines::along(graph[output].shape(), class_axis);
    while let Some(node) = graph[tensor].producer().map(|op| &graph[op]) {
        let Some((&input, others)) = node.inputs().split_first() else { break };
        let (from, to) = (graph[input].shape(), graph[tensor].shape());
        match node.op().kind() {
            OpKind::Softmax(softmax) if !softmax.log && Lines::along(to, softmax.axis) == lines => {
                let replay = |logits, (op, others): (_, Vec<_>)| w.op(op, &[vec![logits], others].concat());
                return after.into_iter().rev().try_fold(input, replay);
            }
            OpKind::Function(Function::Cast(_)) if graph[input].dtype().is_float() => {}
            OpKind::View(View::Reshape(_) | View::Copy) => after.push((node.op().clone(), Vec::new())),
            kind => {
                let axis = lines.axis_in(to).and_then(|axis| axis_before(kind, from, to, axis));
                let Some(axis) = axis.filter(|&axis| from[axis] == lines.len) else { break };
                lines = Lines::along(from, axis);
                after.push((node.op().clone(), others.to_vec()));
            }
        }
        tensor = input;
    }
    Ok(output)
}

/// The axis of its first input that an op takes this axis of its output from, with no element twice.
fn axis_before(op: &OpKind, from: &Shape, to: &Shape, axis: usize) -> Option<usize> {
    let from_the_end = (from.len() + axis).checked_sub(to.len());
    match op {
        OpKind::View(View::Transpose(order)) => Some(order[axis]),
        OpKind::View(View::Slice(_) | View::Expand(_)) => from_the_end,
        &OpKind::Gather(Gather { axis: picked }) if axis < picked => Some(axis),
        &OpKind::Gather(Gather { axis: picked }) => from_the_end.filter(|&own| own > picked),
        _ => None,
    }
}
