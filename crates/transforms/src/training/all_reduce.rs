//! The op by which ranks combine a tensor.

use std::fmt;
use std::sync::Arc;

use ir_core::{DType, TensorType};
use ops::{Evaluator, Graph, InPlace, OpKind, Operator, Signature};
use topocons::TopoCons;

use crate::Error;

/// Leaves in these bytes, on every rank, the sum of all ranks' floats of this type, or without one the bits that any rank has.
pub type Collective = dyn Fn(Option<DType>, &mut [u8]) -> Result<(), String> + Send + Sync;

/// Every rank must run each of these once, and in the order of their numbers.
#[derive(Clone)]
pub(super) struct AllReduce {
    pub(super) number: usize,
    pub(super) is_sum: bool,
    pub(super) collective: Arc<Collective>,
}

impl fmt::Debug for AllReduce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AllReduce({}, {})", self.number, self.is_sum)
    }
}

impl Operator for AllReduce {
    fn name(&self) -> &str {
        if self.is_sum { "AllReduce" } else { "AllGather" }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, ops::Error> {
        Ok(inputs.iter().copied().cloned().collect())
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, ops::Error> {
        let (collective, dtype) =
            (Arc::clone(&self.collective), self.is_sum.then(|| signature.inputs()[0].dtype));
        Ok(Evaluator::new(signature, move |operands| {
            collective(dtype, operands.outputs[0]).map_err(ops::Error::Invalid)
        })
        .updating(0))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }
}

/// Keeps a rank's exchanges in their order, and from being split or repeated, however its graph is planned. It gives the number and
/// the size of each, which all ranks must agree on.
pub fn order_exchanges(graph: &Graph, constraints: &mut TopoCons) -> Result<Vec<[usize; 2]>, Error> {
    let numbered = graph.nodes().filter_map(|(op, node)| match node.op().kind() {
        OpKind::Custom(custom) => Some((custom.get::<AllReduce>()?.number, op)),
        _ => None,
    });
    let mut exchanges = Vec::from_iter(numbered);
    exchanges.sort_unstable();
    // One that is alone needs a constraint too.
    let first = exchanges.first().and_then(|&(_, op)| graph.predecessors(op).next());
    let chain = Vec::from_iter(first.into_iter().chain(exchanges.iter().map(|&(_, op)| op)));
    for pair in chain.windows(2) {
        constraints.insert(graph, pair[0], pair[1])?;
    }
    Ok(exchanges
        .into_iter()
        .map(|(number, op)| [number, graph[graph[op].outputs()[0]].ty().byte_len()])
        .collect())
}
