//! Values that must be known while a graph is built, because they decide shapes.

use ir_core::{Data, OpId, Source, TensorId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::interpreter::Interpreter;
use crate::{Builder, Error, Graph, OpKind, Signature};

/// The most elements in a tensor that counts as shape arithmetic. A larger input is data.
pub(super) const SHAPE_ELEMENTS: usize = 64;
/// The most elements that are computed to learn one value.
const MAX_ELEMENTS: usize = 1 << 26;
/// The most work that is done for it.
const MAX_FLOPS: u64 = 1 << 27;

impl Builder<'_> {
    /// The value of a tensor that decides a shape. `what` names it in an error.
    ///
    /// # Errors
    /// [`Error::NotConstant`] if it depends on graph inputs, listing them if they could be bound.
    pub fn known(&self, tensor: TensorId, what: &str) -> Result<Data, Error> {
        let graph = self.graph();
        graph.tensor(tensor)?;
        let (ops, leaves) = ancestry(graph, tensor);
        let mut inputs: Vec<_> =
            leaves.into_iter().filter(|&leaf| graph[leaf].constant().is_none()).collect();
        let varies = |&op: &OpId| graph[op].op().needs_run(&[graph[graph[op].outputs()[0]].ty().clone()]);
        if ops.iter().any(varies) || inputs.iter().any(|&input| graph[input].shape().is_ranged()) {
            return Err(if inputs.is_empty() {
                Error::Ranged(what.into())
            } else {
                Error::NotConstant { what: what.into(), inputs: Vec::new() }
            });
        }
        if !inputs.is_empty() {
            let mut what = what.to_owned();
            let longest =
                inputs.iter().map(|&input| &graph[input]).max_by_key(|input| input.shape().element_count());
            if !is_shape_arithmetic(graph, &ops, &inputs) {
                inputs.clear();
            } else if let Some(input) = longest.filter(|input| input.shape().element_count() > SHAPE_ELEMENTS)
            {
                let name = input.name();
                what += &format!(
                    " (from {name:?}, which is over the limit of {SHAPE_ELEMENTS} elements that are compiled in)"
                );
                inputs.clear();
            }
            return Err(Error::NotConstant { what, inputs });
        }
        let outputs = ops.iter().flat_map(|&op| graph[op].outputs());
        if outputs.fold(0, |sum: usize, &output| sum.saturating_add(graph[output].shape().element_count()))
            > MAX_ELEMENTS
        {
            return Err(Error::Unsupported(format!("computing {what} from over {MAX_ELEMENTS} elements")));
        }
        let mut work: u64 = 0;
        for &op in &ops {
            work = work.saturating_add(match graph[op].op().kind() {
                OpKind::Control(control) if !control.is_bounded() => u64::MAX,
                // The interpreter takes far longer over a small op in a body than its arithmetic does.
                OpKind::Control(_) => graph[op].op().flops(&Signature::of(graph, op)?).saturating_mul(256),
                _ => graph[op].op().flops(&Signature::of(graph, op)?),
            });
        }
        if work > MAX_FLOPS {
            return Err(Error::Unsupported(format!("computing {what} in over {MAX_FLOPS} operations")));
        }
        Ok(Interpreter::standalone().compute(graph, &ops, FxHashMap::default(), &[tensor])?.remove(0))
    }
}

/// The ops that a tensor depends on, in an order that they can run in, and the tensors that they start from.
fn ancestry(graph: &Graph, tensor: TensorId) -> (Vec<OpId>, Vec<TensorId>) {
    let (mut ops, mut leaves, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
    let mut stack = vec![(tensor, false)];
    while let Some((tensor, expanded)) = stack.pop() {
        match graph[tensor].producer() {
            Some(op) if expanded => ops.push(op),
            Some(op) if seen.insert(graph[op].outputs()[0]) => {
                stack.push((tensor, true));
                stack.extend(graph[op].inputs().iter().map(|&input| (input, false)));
            }
            None if seen.insert(tensor) => leaves.push(tensor),
            _ => {}
        }
    }
    (ops, leaves)
}

fn is_shape_arithmetic(graph: &Graph, ops: &[OpId], inputs: &[TensorId]) -> bool {
    let is_list = |&input: &TensorId| {
        let tensor = &graph[input];
        matches!(tensor.source(), Source::Input) && tensor.shape().len() <= 1
    };
    let is_arithmetic = |&op: &OpId| {
        matches!(
            graph[op].op().kind(),
            OpKind::Function(_)
                | OpKind::View(_)
                | OpKind::Concat(_)
                | OpKind::Gather(_)
                | OpKind::Pad(_)
                | OpKind::Reduce(_)
        )
    };
    inputs.iter().all(is_list) && ops.iter().all(is_arithmetic)
}
