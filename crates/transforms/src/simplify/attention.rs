//! Recognising attention, so that its score matrix never exists.

use ir_core::{OpId, Shape, TensorId};
use ops::Function::{Add, IsNan, Mul, Select};
use ops::{Attention, Builder, Graph, Mask, OpKind, Softmax, View, ZeroedRows};

use super::matching::{Matching, Rewritten, some};

/// The most ops between the first product and the softmax.
const MAX_DEPTH: usize = 8;

/// An input of the attention, with the scores' leading axes at the point where it comes in. Exporters
/// merge and split the batch and the heads on the way.
struct Operand {
    tensor: TensorId,
    batch: Shape,
}

/// How the input of the softmax is made.
struct Scores {
    queries: Operand,
    transposed_keys: Operand,
    scale: f64,
    /// Each with the factor that the scores are multiplied by after it.
    masks: Vec<(Mask, Operand, f64)>,
}

fn batch_of(graph: &Graph, tensor: TensorId) -> Shape {
    let shape = graph[tensor].shape();
    shape.select(0..shape.len().saturating_sub(2))
}

/// The last two axes, or as many as there are.
fn matrix_of(graph: &Graph, tensor: TensorId) -> Shape {
    let shape = graph[tensor].shape();
    shape.select(shape.len().saturating_sub(2)..shape.len())
}

/// What a private tensor is a reshape of, if that changes only its leading axes; otherwise the tensor.
fn before_batch_reshape(graph: &Graph, tensor: TensorId) -> TensorId {
    match graph.made_by(tensor) {
        Some((OpKind::View(View::Reshape(_)), &[x]))
            if graph.is_private(tensor) && matrix_of(graph, tensor) == matrix_of(graph, x) =>
        {
            x
        }
        _ => tensor,
    }
}

impl Scores {
    fn of(graph: &Graph, tensor: TensorId, depth: usize) -> Option<Self> {
        let tensor = Some(before_batch_reshape(graph, tensor)).filter(|&tensor| graph.is_private(tensor))?;
        let operand = |input| Operand { tensor: input, batch: batch_of(graph, tensor) };
        let earlier = |x: TensorId| {
            Self::of(graph, x, depth.checked_sub(1)?).filter(|_| graph[x].ty() == graph[tensor].ty())
        };
        let masked = |x, mask, input| {
            let mut scores = earlier(x).filter(|scores| scores.masks.len() < Attention::MAX_MASKS)?;
            scores.masks.push((mask, operand(input), 1.0));
            Some(scores)
        };
        if let Some((x, factor)) = graph.scaling(tensor) {
            let mut scores = earlier(x)?;
            // Only a power of two can be distributed over a sum without rounding its terms before they cancel.
            let is_exact = factor.abs().log2().fract() == 0.0;
            if !is_exact && scores.masks.iter().any(|&(mask, ..)| mask == Mask::Add) {
                return None;
            }
            scores.scale *= factor;
            scores.masks.iter_mut().for_each(|(.., later)| *later *= factor);
            return Some(scores);
        }
        match graph.made_by(tensor)? {
            (OpKind::MatMul(_), &[queries, keys]) => {
                // A more extreme factor may be there to keep the product in range.
                let is_modest = |&(_, factor): &(_, f64)| factor.abs().log2().abs() <= 8.0;
                let [(queries, a), (keys, b)] =
                    [queries, keys].map(|side| graph.scaling(side).filter(is_modest).unwrap_or((side, 1.0)));
                Some(Self {
                    queries: operand(queries),
                    transposed_keys: operand(keys),
                    scale: a * b,
                    masks: Vec::new(),
                })
            }
            (OpKind::Function(Add), _) => {
                graph.either_way(tensor, Add).find_map(|[x, mask]| masked(x, Mask::Add, mask))
            }
            (OpKind::Function(Select), &[condition, yes, no]) => {
                [(true, yes, no), (false, no, yes)].into_iter().find_map(|(when, fill, x)| {
                    masked(x, Mask::Replace { when, fill: graph.number(fill)?.into() }, condition)
                })
            }
            _ => None,
        }
    }
}

/// The input of the softmax that gives these weights, and whether NaN is then replaced by zero.
fn softmax_input(graph: &Graph, weights: TensorId) -> Option<(TensorId, ZeroedRows)> {
    let weights = Some(before_batch_reshape(graph, weights)).filter(|&weights| graph.is_private(weights))?;
    let guarded = graph.arguments(weights, Select).filter(|&[condition, zero, x]| {
        let is_only_guarded =
            graph.is_private(condition) && graph[x].consumers().len() == 2 && !graph[x].is_output();
        is_only_guarded
            && graph.arguments(condition, IsNan) == Some([x])
            && graph.number(zero) == Some(0.0)
            && graph[x].ty() == graph[weights].ty()
    });
    match graph.made_by(guarded.map_or(weights, |[.., x]| x))? {
        (&OpKind::Softmax(Softmax { axis, log: false }), &[scores])
            if axis + 1 == graph[scores].shape().len() =>
        {
            Some((scores, guarded.map_or(ZeroedRows::None, |_| ZeroedRows::Nan)))
        }
        _ => None,
    }
}

impl Operand {
    /// The shape to give it so that it broadcasts against scores with these leading axes as it did against its own.
    fn shape_for(&self, graph: &Graph, batch: &Shape) -> Option<Shape> {
        let own = batch_of(graph, self.tensor);
        let leading = match own.flattened() {
            _ if self.batch == *batch => own,
            count if count == batch.flattened() => batch.clone(),
            count if count == 1.into() => Shape::default(),
            _ => return None,
        };
        Some(leading.then(matrix_of(graph, self.tensor)))
    }
}

pub(super) fn recognise(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let (graph, result) = (b.graph(), b.graph().result(op));
    let (OpKind::MatMul(_), &[weights, values]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let (scores, zeroed) = some!(softmax_input(graph, weights));
    let Scores { queries, transposed_keys, scale, masks } = some!(Scores::of(graph, scores, MAX_DEPTH));
    let values = Operand { tensor: values, batch: batch_of(graph, result) };
    let operands: Vec<_> = [&queries, &transposed_keys, &values]
        .into_iter()
        .chain(masks.iter().map(|(_, operand, _)| operand))
        .collect();

    // The finest split of the leading axes suits the most masks.
    let batch = some!(operands.iter().map(|operand| &operand.batch).max_by_key(|batch| batch.len()));
    if operands.iter().any(|operand| operand.batch.flattened() != batch.flattened()) {
        return Ok(None);
    }
    let shaped = some!(
        operands
            .iter()
            .map(|operand| Some((operand.tensor, operand.shape_for(graph, batch)?)))
            .collect::<Option<Vec<_>>>()
    );
    let masks: Vec<_> = masks.into_iter().map(|(mask, _, later)| (mask, later)).collect();
    let result_shape = graph[result].shape().clone();

    let mut inputs =
        shaped.into_iter().map(|(tensor, shape)| b.reshape(tensor, shape)).collect::<Result<Vec<_>, _>>()?;
    inputs[1] = b.transpose_matrices(inputs[1])?;
    let mut attention = Attention { scale: scale.into(), masks: Vec::new(), zeroed };
    for ((mask, later), input) in masks.into_iter().zip(&mut inputs[3..]) {
        if mask == Mask::Add && later != 1.0 {
            *input = b.with_scalar(Mul, *input, later)?;
        }
        attention.masks.push(match mask {
            Mask::Replace { when, fill } => Mask::Replace { when, fill: (fill.to_f64() * later).into() },
            other => other,
        });
    }
    let attended = b.apply(attention, &inputs)?;
    b.reshape(attended, result_shape).map(Some)
}

/// The heads before they were repeated, as `[.., heads, 1, tokens, width]`, and how often each was.
fn before_repeating(graph: &Graph, tensor: TensorId) -> Option<(TensorId, &[usize])> {
    let (OpKind::View(View::Reshape(merged)), &[expanded]) = graph.made_by(tensor)? else { return None };
    let (OpKind::View(View::Expand(shape)), &[x]) = graph.made_by(expanded)? else { return None };
    let at = shape.len().checked_sub(4).filter(|&at| !shape.varies(at) && !shape.varies(at + 1))?;
    let fits = *merged
        == shape.select(0..at).then([shape[at] * shape[at + 1]]).then(matrix_of(graph, expanded))
        && *graph[x].shape() == shape.with(at + 1, 1);
    fits.then_some((x, &shape[at..][..2]))
}

/// Keys and values that are repeated for each query head of a group are broadcast instead, so that none is copied.
pub(super) fn share_heads(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::Attention(attention), inputs) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let (keys, groups) = some!(before_repeating(graph, inputs[1]).filter(|(_, groups)| groups[1] > 1));
    let (values, _) = some!(before_repeating(graph, inputs[2]).filter(|(_, own)| *own == groups));
    let (attention, mut inputs, groups) = (attention.clone(), inputs.to_vec(), groups.to_vec());
    let result_shape = graph[graph.result(op)].shape().clone();
    (inputs[1], inputs[2]) = (keys, values);
    for index in (3..inputs.len()).chain([0]) {
        let shape = b.ty(inputs[index])?.shape;
        if let Some(at) = shape.len().checked_sub(3) {
            let heads = if shape[at] == 1 { &[1, 1] } else { &groups[..] };
            inputs[index] =
                b.reshape(inputs[index], shape.select(0..at).then(heads).then(shape.select(at + 1..at + 3)))?;
        }
    }
    let attended = b.apply(attention, &inputs)?;
    b.reshape(attended, result_shape).map(Some)
}
