//! The order that a graph is cut up and searched in.

use std::cmp::Reverse;

use ir_core::OpId;
use ops::Graph;
use topocons::TopoCons;

use super::Transfer;
use crate::Weight;

/// The ops that are neither transfers nor views of weights, each as late as it can run.
///
/// The order follows the graph's structure and not its ids, so blocks that are alike are ordered alike.
pub(super) fn by_flow(graph: &Graph, constraints: &TopoCons) -> Vec<OpId> {
    let mut roots = graph.topological_order();
    let mut depths = vec![0usize; graph.op_bound()];
    for &op in &roots {
        depths[op.index()] =
            graph.predecessors(op).map(|before| depths[before.index()] + 1).max().unwrap_or(0);
    }
    let deepest_first = |op: &OpId| Reverse(depths[op.index()]);
    let befores = |op: OpId| {
        let constrained = constraints.befores(op).filter(|&before| graph.node(before).is_ok());
        let mut befores: Vec<_> = graph.predecessors(op).chain(constrained).collect();
        befores.sort_by_key(deepest_first);
        befores.into_iter()
    };
    roots.sort_by_key(deepest_first);

    let (mut order, mut path, mut seen) = (Vec::new(), Vec::new(), vec![false; graph.op_bound()]);
    let mut is_new = |op: &OpId| !std::mem::replace(&mut seen[op.index()], true);
    for root in roots {
        path.extend(is_new(&root).then(|| (root, befores(root))));
        while let Some((op, rest)) = path.last_mut() {
            match rest.find(&mut is_new) {
                Some(before) => path.push((before, befores(before))),
                None => {
                    order.push(*op);
                    path.pop();
                }
            }
        }
    }
    let views_weight =
        |op: OpId| matches!(graph[op].outputs(), &[result] if Weight::of(graph, result).is_some());
    order.retain(|&op| Transfer::of(graph[op].op()).is_none() && !views_weight(op));
    order
}

/// The same, stage by stage and phase by phase. It is an order that they can run in once they are sharded.
pub(super) fn by_placement(graph: &Graph, constraints: &TopoCons) -> Vec<OpId> {
    let mut order = by_flow(graph, constraints);
    order.sort_by_key(|&op| (graph[op].placement().pipeline_stage, graph[op].placement().execution_phase));
    order
}

/// The bytes of the weights that an op reads.
pub(super) fn weight_bytes(graph: &Graph, op: OpId) -> usize {
    let bytes = |&input| Some(Weight::of(graph, input)?.data.bytes().len().min(graph[input].ty().byte_len()));
    graph[op].inputs().iter().filter_map(bytes).sum()
}
