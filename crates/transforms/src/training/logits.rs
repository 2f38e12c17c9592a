//! Leaving out the softmax or the sigmoid that a model ends in, since cross-entropy takes one itself.

use ir_core::{Shape, TensorId};
use ops::Function::{self, Add, Cast, Clip, Div, Exp, Log, Max, Min};
use ops::{Gather, Graph, OpKind, Reduce, ReduceKind, View};

use super::probabilities::number;
use crate::Destination::Auto;
use crate::{Error, TransformBuilder};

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

/// A bound or an addend that is this near to 0 or 1 only keeps a logarithm finite. Keras's is 1e-7.
const GUARD: f64 = 1.001e-6;

/// What has been passed on the way back from the output.
#[derive(Clone, Copy, PartialEq)]
enum Passed {
    Nothing,
    Guard,
    Log,
    Exp,
}

/// What the output would be without a softmax over its classes, which may lie behind views, gathers, casts, and
/// either guards or a logarithm. All but the views and gathers are left out too: a type that holds probabilities may
/// not hold logits, and a guard would only stop the gradient of the worst mistakes.
pub(super) fn logits(
    b: &mut TransformBuilder<'_>,
    output: TensorId,
    class_axis: usize,
) -> Result<TensorId, Error> {
    let (graph, mut tensor, mut after) = (b.ir().main(), output, Vec::new());
    let (mut lines, mut passed) = (Lines::along(graph[output].shape(), class_axis), Passed::Nothing);
    let logits = loop {
        let Some(node) = graph[tensor].producer().map(|op| &graph[op]) else { return Ok(output) };
        let Some((&(mut input), others)) = node.inputs().split_first() else { return Ok(output) };
        let (from, to) = (graph[input].shape(), graph[tensor].shape());
        match (node.op().kind(), passed) {
            (OpKind::Softmax(softmax), _) if Lines::along(to, softmax.axis) == lines => {
                let gives_logarithms = passed == Passed::Exp;
                if softmax.log == gives_logarithms { break input } else { return Ok(output) }
            }
            (OpKind::Function(Div), Passed::Nothing | Passed::Guard | Passed::Log)
                if is_total(graph, others[0], input, lines) =>
            {
                // It is a softmax that is written out, or else it changes nothing if one comes before it.
                let before = graph[input].producer().map(|op| &graph[op]);
                if let Some(exp) = before.filter(|before| *before.op().kind() == OpKind::Function(Exp)) {
                    break exp.inputs()[0];
                }
            }
            (OpKind::Function(Log), Passed::Nothing) => passed = Passed::Log,
            (OpKind::Function(Exp), Passed::Nothing | Passed::Guard) => passed = Passed::Exp,
            (OpKind::Function(Cast(_)), _) if graph[input].dtype().is_float() => {}
            (OpKind::Function(function), Passed::Nothing | Passed::Guard) => {
                let guarded = guarded(graph, *function, node.inputs()).filter(|&x| graph[x].shape() == to);
                let Some(guarded) = guarded else { return Ok(output) };
                (input, passed) = (guarded, Passed::Guard);
            }
            (OpKind::View(View::Reshape(_) | View::Copy), _) => after.push((node.op().clone(), Vec::new())),
            (kind, _) => {
                let axis = lines.axis_in(to).and_then(|axis| axis_before(kind, from, to, axis));
                let Some(axis) = axis.filter(|&axis| from[axis] == lines.len) else { return Ok(output) };
                lines = Lines::along(from, axis);
                after.push((node.op().clone(), others.to_vec()));
            }
        }
        tensor = input;
    };
    after
        .into_iter()
        .rev()
        .try_fold(logits, |logits, (op, others)| b.op(op, &[vec![logits], others].concat(), Auto))
}

/// The same for a sigmoid, which may lie behind views, casts and guards.
pub(super) fn binary_logits(b: &mut TransformBuilder<'_>, output: TensorId) -> Result<TensorId, Error> {
    let (graph, mut tensor, mut views) = (b.ir().main(), output, Vec::new());
    let logits = loop {
        let Some(node) = graph[tensor].producer().map(|op| &graph[op]) else { return Ok(output) };
        let before = match (node.op().kind(), node.inputs()) {
            (OpKind::Function(Function::Sigmoid), &[logits]) => break logits,
            (OpKind::Function(Cast(_)), &[x]) => Some(x),
            (OpKind::Function(function), inputs) => {
                guarded(graph, *function, inputs).filter(|&x| graph[x].shape() == graph[tensor].shape())
            }
            (OpKind::View(view), &[x]) => {
                views.push(view.clone());
                Some(x)
            }
            _ => None,
        };
        let Some(before) = before else { return Ok(output) };
        tensor = before;
    };
    views.into_iter().rev().try_fold(logits, |logits, view| b.op(view, &[logits], Auto))
}

/// Whether `total` is the sum of each of these lines of `x`.
fn is_total(graph: &Graph, total: TensorId, x: TensorId, lines: Lines) -> bool {
    graph[total].producer().map(|op| &graph[op]).is_some_and(|node| match node.op().kind() {
        OpKind::Reduce(Reduce { kind: ReduceKind::Sum, axes }) if node.inputs() == [x] => {
            matches!(axes[..], [axis] if Lines::along(graph[x].shape(), axis) == lines)
        }
        _ => false,
    })
}

/// The operand of a function that does no more than keep probabilities away from 0 or 1.
fn guarded(graph: &Graph, function: Function, operands: &[TensorId]) -> Option<TensorId> {
    let is_within =
        |operand, low: f64, high: f64| number(graph, operand).is_some_and(|own| (low..=high).contains(&own));
    let is_floor = |operand| is_within(operand, f64::NEG_INFINITY, GUARD);
    let is_ceiling = |operand| is_within(operand, 1.0 - GUARD, f64::INFINITY);
    match *operands {
        [x, low, high] => (function == Clip && is_floor(low) && is_ceiling(high)).then_some(x),
        [a, b] => [[a, b], [b, a]].into_iter().find_map(|[x, other]| {
            let is_guard = match function {
                Max => is_floor(other),
                Min => is_ceiling(other),
                Add => is_within(other, 0.0, GUARD),
                _ => false,
            };
            is_guard.then_some(x)
        }),
        _ => None,
    }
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
