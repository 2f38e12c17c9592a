//! Recognising layer norm and RMS norm.

use ir_core::{OpId, TensorId};
use ops::Function::{Add, Div, Mul, Reciprocal, Sqrt, Sub};
use ops::{Builder, Graph, Norm, OpKind, Reduce, ReduceKind};

use super::matching::{Matching, Rewritten, some};

/// How many products and quotients are looked through.
const MAX_DEPTH: usize = 3;

/// A product of some `x`, one over `sqrt(mean(x * x) + epsilon)`, and perhaps other factors.
pub(super) fn recognise(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, result) = (b.graph(), b.graph().result(op));
    let mut factors = Vec::new();
    gather_factors(graph, result, false, MAX_DEPTH, &mut factors);
    let found =
        factors.iter().enumerate().filter(|(_, factor)| factor.inverted).find_map(|(divisor, factor)| {
            let [padded] = graph.arguments(factor.tensor, Sqrt)?;
            let with_epsilon = graph
                .either_way(padded, Add)
                .find_map(|[moment, epsilon]| Some((moment, graph.number(epsilon)?)));
            let (moment, epsilon) = with_epsilon.unwrap_or((padded, 0.0));
            let mut numerators = factors.iter().enumerate().filter(|(_, factor)| !factor.inverted);
            numerators.find_map(|(numerator, factor)| {
                Some(([divisor, numerator], normalised(graph, factor.tensor, moment)?, epsilon))
            })
        });
    let (used, (x, axes, centred), epsilon) = some!(found);
    let (first, last) = (*some!(axes.first()), *some!(axes.last()));
    if last - first + 1 != axes.len() {
        return Ok(None);
    }

    let (shape, result_shape) = (graph[x].shape().clone(), graph[result].shape().clone());
    let merged = shape
        .select(0..first)
        .then(shape.select(first..=last).flattened())
        .then(shape.select(last + 1..shape.len()));
    let lines = b.reshape(x, merged)?;
    let lines = b.apply(Norm { axis: first, centred, epsilon: epsilon.into() }, &[lines])?;
    let mut product = b.reshape(lines, shape)?;
    for (_, factor) in factors.iter().enumerate().filter(|(index, _)| !used.contains(index)) {
        product = b.apply(if factor.inverted { Div } else { Mul }, &[product, factor.tensor])?;
    }
    b.expand(product, result_shape).map(Some)
}

struct Factor {
    tensor: TensorId,
    inverted: bool,
}

fn gather_factors(graph: &Graph, tensor: TensorId, inverted: bool, depth: usize, factors: &mut Vec<Factor>) {
    // A tensor that is read again, as `x` is for its square, is a factor in its own right.
    let opened =
        graph.made_by(tensor).filter(|_| depth == MAX_DEPTH || (depth > 0 && graph.is_private(tensor)));
    let mut descend =
        |input, flipped: bool| gather_factors(graph, input, inverted != flipped, depth - 1, factors);
    match opened {
        Some((OpKind::Function(function @ (Mul | Div)), &[left, right])) => {
            descend(left, false);
            descend(right, *function == Div);
        }
        Some((OpKind::Function(Reciprocal), &[input])) => descend(input, true),
        _ => factors.push(Factor { tensor, inverted }),
    }
}

/// The tensor and the axes that this is the mean over.
fn mean_of(graph: &Graph, tensor: TensorId) -> Option<(TensorId, &[usize])> {
    let (total, factor) = graph.scaling(tensor).unwrap_or((tensor, 1.0));
    let (OpKind::Reduce(Reduce { kind, axes }), &[x]) = graph.made_by(total)? else { return None };
    let count = match kind {
        ReduceKind::Mean => 1,
        ReduceKind::Sum => graph[x].shape().select(axes.iter().copied()).total().fixed()?,
        _ => return None,
    };
    ((factor * count as f64 - 1.0).abs() < 1e-6).then_some((x, axes))
}

fn square_of(graph: &Graph, tensor: TensorId) -> Option<TensorId> {
    graph.arguments(tensor, Mul).filter(|[a, b]| a == b).map(|[a, _]| a)
}

/// What is normalised, over which axes, and whether centred, if `moment` is the mean square of `numerator`.
fn normalised(graph: &Graph, numerator: TensorId, moment: TensorId) -> Option<(TensorId, &[usize], bool)> {
    let centring = graph
        .arguments(numerator, Sub)
        .and_then(|[x, mean]| Some((mean, mean_of(graph, mean).filter(|&(of, _)| of == x)?)));
    if let Some((squares, axes)) = mean_of(graph, moment) {
        let centred = centring.filter(|(_, (_, own))| *own == axes).map(|(_, (x, _))| (x, axes, true));
        return (square_of(graph, squares)? == numerator)
            .then(|| centred.unwrap_or((numerator, axes, false)));
    }
    // The variance as the mean of the squares less the square of the mean.
    let ((mean, (x, axes)), [mean_square, square_mean]) = (centring?, graph.arguments(moment, Sub)?);
    let (squares, own_axes) = mean_of(graph, mean_square)?;
    (own_axes == axes && square_of(graph, squares)? == x && square_of(graph, square_mean)? == mean)
        .then_some((x, axes, true))
}

/// `x * m + (bias - mean(x) * m)`, as TensorFlow writes a norm, becomes `(x - mean(x)) * m + bias`.
pub(super) fn gather_centring(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let found = graph.either_way(graph.result(op), Add).find_map(|[scaled, offset]| {
        let [bias, moved] = graph.arguments(offset, Sub)?;
        graph.either_way(moved, Mul).find_map(|[mean, factor]| {
            let (x, _) = mean_of(graph, mean)?;
            graph.either_way(scaled, Mul).any(|pair| pair == [x, factor]).then_some([x, mean, factor, bias])
        })
    });
    let [x, mean, factor, bias] = some!(found);
    let centred = b.apply(Sub, &[x, mean])?;
    let scaled = b.apply(Mul, &[centred, factor])?;
    b.apply(Add, &[scaled, bias]).map(Some)
}
