//! Telling when a model gives probabilities, which cross-entropy must not take for logits.

use ir_core::{Data, TensorId};
use ops::Function::{
    self, Add, Cast, Clip, Div, Exp, Log, Max, Min, Mul, Neg, Reciprocal, Select, Sigmoid, Sub,
};
use ops::{Graph, OpKind, Reduce, ReduceKind, Scalar};
use rustc_hash::FxHashMap;

/// What a tensor plainly holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// A weight, a constant or a mask: it leaves probabilities what they are.
    Neutral,
    /// Shares of a sum, as a softmax gives, or what elementwise arithmetic and pooling make of those.
    Probabilities,
    /// The same of a sigmoid.
    Sigmoids,
    /// The natural logarithms of either, which will do as logits.
    Logarithms,
    /// A multiple of those, such as their negation.
    ScaledLogarithms,
    Other,
}

use Content::{Logarithms, Neutral, Other, Probabilities, ScaledLogarithms, Sigmoids};

pub(super) fn content(graph: &Graph, tensor: TensorId) -> Content {
    contents(graph, &[]).get(&tensor).copied().unwrap_or(Other)
}

/// `captured` says what the last inputs hold.
fn contents(graph: &Graph, captured: &[Content]) -> FxHashMap<TensorId, Content> {
    let given = captured.iter().rev().copied().chain(std::iter::repeat(Other));
    let mut known: FxHashMap<_, _> = graph.inputs().iter().rev().copied().zip(given).collect();
    for node in graph.topological_order().into_iter().map(|op| &graph[op]) {
        let of = |input: &TensorId| known.get(input).filter(|_| graph[*input].dtype().is_float());
        let inputs: Vec<_> = node.inputs().iter().map(|input| *of(input).unwrap_or(&Neutral)).collect();
        let is_neutral = inputs.iter().all(|&input| input == Neutral);
        let found = match node.op().kind() {
            // A layer gives data, even if all that it takes is weights and integers.
            OpKind::Conv(_) | OpKind::MatMul(_) | OpKind::Gather(_) if is_neutral => Other,
            OpKind::Function(function) if is_neutral && *function != Sigmoid => Neutral,
            OpKind::Control(control) => {
                let captured = &inputs[control.flow().op_inputs()..];
                let bodies: Vec<_> =
                    control.bodies().iter().map(|body| (body, contents(body, captured))).collect();
                for (position, &output) in node.outputs().iter().enumerate() {
                    let each = bodies.iter().map(|(body, inner)| inner.get(&body.outputs()[position].tensor));
                    known.insert(output, common(each.map(|content| *content.unwrap_or(&Neutral))));
                }
                continue;
            }
            OpKind::Softmax(softmax) => {
                if softmax.log {
                    Logarithms
                } else {
                    Probabilities
                }
            }
            OpKind::Function(function) => elementwise(graph, *function, node.inputs(), &inputs),
            OpKind::MatMul(_) if !inputs.contains(&Neutral) => summed(common(inputs)),
            OpKind::Reduce(_) | OpKind::Pool(_) | OpKind::Resample(_) | OpKind::Cumulative(_) => {
                summed(inputs[0])
            }
            OpKind::GridSample(_) | OpKind::RoiPool(_) => summed(inputs[0]),
            OpKind::View(_)
            | OpKind::Concat(_)
            | OpKind::Pad(_)
            | OpKind::Gather(_)
            | OpKind::GatherElements(_)
            | OpKind::Scatter(_)
            | OpKind::Dynamic(_) => common(inputs),
            _ => Other,
        };
        known.extend(node.outputs().iter().map(|&output| (output, found)));
    }
    known
}

/// What several tensors all hold, leaving the neutral ones aside.
fn common(all: impl IntoIterator<Item = Content>) -> Content {
    all.into_iter().fold(Neutral, |first, second| match (first, second) {
        (Neutral, only) | (only, Neutral) => only,
        (Probabilities, Sigmoids) | (Sigmoids, Probabilities) => Probabilities,
        _ if first == second => first,
        _ => Other,
    })
}

/// A sum of logarithms is as good as any logits.
fn summed(terms: Content) -> Content {
    if matches!(terms, Logarithms | ScaledLogarithms) { Other } else { terms }
}

fn elementwise(graph: &Graph, function: Function, operands: &[TensorId], inputs: &[Content]) -> Content {
    let is_sum = |tensor: TensorId, terms: TensorId| summands(graph, tensor) == Some(terms);
    let is_inverse_sum = |tensor: TensorId, terms: TensorId| {
        arguments(graph, tensor, Reciprocal).is_some_and(|sum| is_sum(sum[0], terms))
    };
    let factor = operands.iter().find_map(|&operand| number(graph, operand));
    match (function, operands, common(inputs.iter().copied())) {
        (Sigmoid, ..) => Sigmoids,
        (Div, &[x, sum], _) if is_sum(sum, x) => Probabilities,
        (Mul, &[a, b], _) if is_inverse_sum(a, b) || is_inverse_sum(b, a) => Probabilities,
        (Sub, &[_, shift], _) if is_log_of_sum(graph, shift) => Logarithms,
        // Logits are sometimes capped so.
        (Mul, _, Sigmoids) if factor.is_none_or(|factor| factor > 1.0) && inputs.contains(&Neutral) => Other,
        (Log, _, Probabilities | Sigmoids) => Logarithms,
        (Exp, _, Logarithms | ScaledLogarithms) => Probabilities,
        (.., own @ (Probabilities | Sigmoids)) => own,
        (Neg, _, Logarithms) => ScaledLogarithms,
        (Mul | Div, _, Logarithms) if factor.is_some_and(|factor| factor != 1.0) => ScaledLogarithms,
        (Cast(_) | Clip | Max | Min | Select, _, own) => own,
        (Add | Sub, _, own) if factor.is_some() => own,
        _ => Other,
    }
}

fn arguments(graph: &Graph, tensor: TensorId, function: Function) -> Option<&[TensorId]> {
    let node = &graph[graph[tensor].producer()?];
    (*node.op().kind() == OpKind::Function(function)).then(|| node.inputs())
}

/// The one number that a constant holds throughout.
pub(super) fn number(graph: &Graph, tensor: TensorId) -> Option<f64> {
    graph[tensor].constant().and_then(Data::splat_value).map(Scalar::to_f64)
}

/// What a tensor is the sum of. It may have been broadcast, or kept away from zero.
fn summands(graph: &Graph, mut tensor: TensorId) -> Option<TensorId> {
    loop {
        let node = &graph[graph[tensor].producer()?];
        match node.op().kind() {
            OpKind::Reduce(Reduce { kind: ReduceKind::Sum, .. }) => return Some(node.inputs()[0]),
            OpKind::View(_) => {}
            OpKind::Function(Add | Max | Clip)
                if node.inputs()[1..].iter().all(|&own| number(graph, own).is_some()) => {}
            _ => return None,
        }
        tensor = node.inputs()[0];
    }
}

/// Whether it is `log(sum(exp(..)))`, perhaps with the shift that keeps that in range.
fn is_log_of_sum(graph: &Graph, tensor: TensorId) -> bool {
    let tensor = match arguments(graph, tensor, Cast(graph[tensor].dtype())) {
        Some(wide) => wide[0],
        None => tensor,
    };
    let terms = arguments(graph, tensor, Add).unwrap_or(std::slice::from_ref(&tensor));
    terms
        .iter()
        .filter_map(|&term| summands(graph, arguments(graph, term, Log)?[0]))
        .any(|terms| arguments(graph, terms, Exp).is_some())
}
