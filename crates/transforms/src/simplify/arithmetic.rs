//! Elementwise ops that do nothing, or that a cheaper one can do.

use ir_core::{OpId, TensorId};
use ops::Function::{Abs, Add, And, Cast, Div, Mul, Or, Pow, Reciprocal, Select, Sqrt, Sub};
use ops::{Builder, Graph, OpKind, Scalar, Signature};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// The most ops that are looked through for a sign.
const MAX_DEPTH: usize = 6;

pub(super) fn no_op(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (node, result) = (&graph[op], graph.result(op));
    if node.op().is_identity(&Signature::of(graph, op)?) {
        return Ok(Some(node.inputs()[0]));
    }
    let is = |tensor, number: f64| graph.number(tensor) == Some(number);
    let unchanged = match (node.op().kind(), node.inputs()) {
        (OpKind::Function(Add | Sub | Or), &[x, zero]) if is(zero, 0.0) => x,
        (OpKind::Function(Add | Or), &[zero, x]) if is(zero, 0.0) => x,
        (OpKind::Function(Mul | Div | Pow | And), &[x, one]) if is(one, 1.0) => x,
        (OpKind::Function(Mul | And), &[one, x]) if is(one, 1.0) => x,
        (OpKind::Function(Select), &[condition, yes, no]) => {
            if some!(graph.number(condition)) != 0.0 {
                yes
            } else {
                no
            }
        }
        _ => return Ok(None),
    };
    b.expand(unchanged, b.ty(result)?.shape).map(Some)
}

/// A constant operand whose elements are all alike becomes one element.
pub(super) fn uniform_operand(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let &OpKind::Function(function) = graph[op].op().kind() else { return Ok(None) };
    let (mut inputs, shape) = (graph[op].inputs().to_vec(), graph[graph.result(op)].shape().clone());
    let (index, value) =
        some!(inputs.iter().enumerate().find_map(|(index, &input)| Some((index, uniform(graph, input)?))));
    inputs[index] = b.scalar_like(value, inputs[index])?;
    let result = b.apply(function, &inputs)?;
    b.expand(result, shape).map(Some)
}

fn uniform(graph: &Graph, tensor: TensorId) -> Option<Scalar> {
    let weight = Weight::of(graph, tensor)
        .filter(|weight| !graph[tensor].shape().is_empty() && !weight.is_conditional())?;
    graph[weight.root].constant()?.splat_value()
}

pub(super) fn small_power(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let [x, exponent] = some!(graph.arguments(graph.result(op), Pow));
    let exponent = some!(
        graph
            .number(exponent)
            .filter(|_| graph[x].dtype().is_float() && graph[x].ty() == graph[graph.result(op)].ty())
    );
    let base = match exponent.abs() {
        // The root differs from the power at minus zero and minus infinity.
        0.5 if has_no_minus_sign(graph, x, MAX_DEPTH) => b.apply(Sqrt, &[x])?,
        1.0 => x,
        // In half precision, a power can overflow although its reciprocal is in range.
        _ if exponent < 0.0 && graph[x].dtype().size() < 4 => return Ok(None),
        2.0 => b.apply(Mul, &[x, x])?,
        3.0 | 4.0 => {
            let square = b.apply(Mul, &[x, x])?;
            b.apply(Mul, &[square, if exponent.abs() == 3.0 { x } else { square }])?
        }
        _ => return Ok(None),
    };
    if exponent < 0.0 { b.apply(Reciprocal, &[base]).map(Some) } else { Ok(Some(base)) }
}

/// Whether a tensor is made of squares and positive numbers, as a variance is.
fn has_no_minus_sign(graph: &Graph, tensor: TensorId, depth: usize) -> bool {
    match graph.made_by(tensor).filter(|_| depth > 0) {
        Some((OpKind::Function(Mul), [x, y])) if x == y => true,
        Some((OpKind::Function(Abs), _)) => true,
        Some((OpKind::Function(Add | Mul | Div) | OpKind::Reduce(_) | OpKind::View(_), inputs)) => {
            inputs.iter().all(|&input| has_no_minus_sign(graph, input, depth - 1))
        }
        Some((OpKind::Function(Cast(_)), &[x])) => {
            graph[x].dtype().is_float() && has_no_minus_sign(graph, x, depth - 1)
        }
        _ => graph.number(tensor).is_some_and(f64::is_sign_positive),
    }
}
