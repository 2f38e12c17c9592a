//! Ops on half precision are computed in `f32`, and their results stay so until something needs them narrow.

use ir_core::{DType, OpId, TensorId};
use ops::Function::{self, Cast};
use ops::{Builder, Graph, OpKind, Repack, View};
use rustc_hash::{FxHashMap, FxHashSet};
use transforms::Weight;

use super::rule::Rewritten;

pub(super) struct Widening {
    /// For some tensors of half precision, the same values in `f32`, perhaps before they were rounded.
    wide: FxHashMap<TensorId, TensorId>,
    /// Those that every reader must see rounded, since one of them does: `x - floor(x)` needs one `x`.
    rounded: FxHashSet<TensorId>,
    /// The casts to half precision that need not round.
    idle_casts: FxHashSet<OpId>,
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether a little more precision in the input changes the result only a little.
fn is_smooth(function: Function) -> bool {
    use Function::*;
    !matches!(
        function,
        Cast(_)
            | BitCast(_)
            | Quantise(_)
            | Floor
            | Ceil
            | Round
            | Sign
            | Rem
            | Mod
            | Equal
            | Less
            | LessOrEqual
    )
}

/// Whether each element of the result is one of the inputs', but for its sign.
fn only_selects(kind: &OpKind) -> bool {
    use Function::*;
    matches!(
        kind,
        OpKind::View(_)
            | OpKind::Repack(_)
            | OpKind::Gather(_)
            | OpKind::Pad(_)
            | OpKind::Concat(_)
            | OpKind::Function(Select | Max | Min | Relu | Neg | Abs)
    )
}

/// Whether a cast to half precision only ends a softmax or a norm of half precision that the model itself computes in
/// `f32`, on the way to a product. Any other cast is there to round.
fn only_returns_to_half(graph: &Graph, cast: OpId) -> bool {
    let is_reshape = |op: OpId| matches!(graph[op].op().kind(), OpKind::View(View::Reshape(_)));
    let source = |op: OpId| {
        let producer = |&op: &OpId| graph[*graph[op].inputs().first()?].producer();
        std::iter::successors(producer(&op), producer).find(|&op| !is_reshape(op))
    };
    let readers = |op: OpId| graph.successors(op);
    let normalising =
        source(cast).filter(|&op| matches!(graph[op].op().kind(), OpKind::Softmax(_) | OpKind::Norm(_)));
    let was_half = normalising.and_then(source).is_some_and(|op| {
        *graph[op].op().kind() == OpKind::Function(Cast(DType::F32))
            && is_half(graph[graph[op].inputs()[0]].dtype())
    });
    let multiplies =
        |op: OpId| matches!(graph[op].op().kind(), OpKind::MatMul(_) | OpKind::Function(Function::Mul));
    was_half && readers(cast).all(|op| multiplies(op) || (is_reshape(op) && readers(op).all(multiplies)))
}

impl Widening {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut rounded = FxHashSet::default();
        for node in graph.topological_order().into_iter().rev().map(|op| &graph[op]) {
            let sees_rounded = match node.op().kind() {
                OpKind::Function(Cast(dtype)) => !dtype.is_float(),
                OpKind::Function(function) if !is_smooth(*function) => true,
                OpKind::TopK(_) | OpKind::Control(_) => true,
                kind => only_selects(kind) && node.outputs().iter().any(|output| rounded.contains(output)),
            };
            if sees_rounded {
                rounded.extend(node.inputs().iter().filter(|&&input| is_half(graph[input].dtype())));
            }
        }
        let is_idle = |&op: &OpId| {
            matches!(graph[op].op().kind(), OpKind::Function(Cast(_))) && only_returns_to_half(graph, op)
        };
        let idle_casts = graph.nodes().map(|(op, _)| op).filter(is_idle).collect();
        Self { wide: FxHashMap::default(), rounded, idle_casts }
    }

    pub(super) fn rewrite(&mut self, b: &mut Builder<'_>, op: OpId) -> Rewritten {
        let graph = b.graph();
        let (node, result) = (&graph[op], graph[op].outputs()[0]);
        let (payload, inputs, dtype) =
            (node.op().clone().with_in_place(None), node.inputs().to_vec(), graph[result].dtype());
        let is_wide = |input: &TensorId| self.wide.contains_key(input);
        let widens = match (payload.kind(), &inputs[..]) {
            // A model that goes up to `f32` wants the precision, unless it has only just come down.
            (OpKind::Function(Cast(DType::F32)), [x]) => return Ok(self.wide.get(x).copied()),
            (OpKind::Function(Cast(_)), &[x]) if is_half(dtype) => {
                let may_stay_wide = self.idle_casts.contains(&op) && !self.rounded.contains(&result);
                if graph[x].dtype().size() == 1 || may_stay_wide {
                    let wide = b.insert(Cast(DType::F32), &[x])?;
                    self.wide.insert(result, b.graph()[wide].outputs()[0]);
                }
                false
            }

            _ if !is_half(dtype) => false,
            (OpKind::Function(function), _) => is_smooth(*function),
            // What only moves elements stays narrow if they are: weights, tables and caches.
            (OpKind::View(View::Copy), _) => false,
            (
                OpKind::View(_) | OpKind::Gather(_) | OpKind::Pad(_) | OpKind::Repack(Repack::Reshape(_)),
                [x, ..],
            ) => is_wide(x),
            (OpKind::Concat(_), parts) => {
                parts.iter().any(is_wide)
                    && parts.iter().all(|part| is_wide(part) || Weight::of(graph, *part).is_some())
            }
            (kind, _) => matches!(
                kind,
                OpKind::Attention(_)
                    | OpKind::BlockMatMul(_)
                    | OpKind::Conv(_)
                    | OpKind::MatMul(_)
                    | OpKind::Norm(_)
                    | OpKind::Pool(_)
                    | OpKind::Reduce(_)
                    | OpKind::Resample(_)
                    | OpKind::Softmax(_)
            ),
        };
        if !widens {
            return Ok(None);
        }
        let widened = |input: TensorId| match self.wide.get(&input) {
            Some(&wide) => Ok(wide),
            None if b.graph()[input].dtype() == dtype => b.apply(Cast(DType::F32), &[input]),
            None => Ok(input),
        };
        // The scales of packed weights are read as they are.
        let (own, kept) =
            inputs.split_at(if matches!(payload.kind(), OpKind::BlockMatMul(_)) { 1 } else { inputs.len() });
        let inputs = own
            .iter()
            .copied()
            .map(widened)
            .chain(kept.iter().copied().map(Ok))
            .collect::<Result<Vec<_>, _>>()?;
        let wide = b.apply(payload, &inputs)?;
        let narrow = b.apply(Cast(dtype), &[wide])?;
        self.wide.extend((!self.rounded.contains(&result)).then_some((narrow, wide)));
        Ok(Some(narrow))
    }
}
