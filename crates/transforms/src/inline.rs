//! Replacing calls by what they call.

use ir_core::{Node, OpId, Source, TensorId};
use ops::{Builder, Graph, Ir, Op, OpKind};
use rustc_hash::FxHashMap;

use crate::Error;

/// A few nested calls can multiply into any number of ops.
const MAX_OPS: usize = 1 << 22;

/// The main graph with every call, however deep, replaced by a copy of its callee.
pub fn inline_calls(ir: &Ir) -> Result<Graph, Error> {
    ops::verify(ir)?;
    let mut graph = ir.main().clone();
    let is_call = |graph: &Graph, op: OpId| matches!(graph[op].op().kind(), OpKind::Call(_));
    let mut pending: Vec<_> =
        graph.nodes().map(|(op, _)| op).filter(|&op| is_call(&graph, op)).rev().collect();
    // A callee's weights are one set, however often it is called.
    let mut weights = FxHashMap::default();
    while let Some(op) = pending.pop() {
        let OpKind::Call(call) = graph[op].op().kind() else { continue };
        let callee = ir.graph(call.callee())?;
        let copies = inline(&mut graph, op, callee, &mut weights)?;
        pending.extend(copies.into_iter().filter(|&copy| is_call(&graph, copy)).rev());
        if graph.op_bound() > MAX_OPS {
            return Err(Error::TooManyOps(MAX_OPS));
        }
    }
    Ok(graph)
}

fn inline(
    graph: &mut Graph,
    call: OpId,
    callee: &Graph,
    weights: &mut FxHashMap<TensorId, TensorId>,
) -> Result<Vec<OpId>, Error> {
    let site = graph[call].clone();
    let inputs = callee.inputs().iter().copied().zip(site.inputs().iter().copied()).collect();
    let (results, copies) = splice(graph, callee, inputs, Some(&site), weights)?;
    for (&old, new) in site.outputs().iter().zip(results) {
        graph.replace_uses(old, new)?;
    }
    graph.remove_op(call)?;
    Ok(copies)
}

/// Copies the ops of `callee` into `graph`, and gives its outputs and its ops there.
///
/// `outer` has a tensor for each of its inputs that is used. What an op leaves open is taken from `site`.
pub(crate) fn splice(
    graph: &mut Graph,
    callee: &Graph,
    mut outer: FxHashMap<TensorId, TensorId>,
    site: Option<&Node<Op>>,
    weights: &mut FxHashMap<TensorId, TensorId>,
) -> Result<(Vec<TensorId>, Vec<OpId>), Error> {
    for (id, tensor) in callee.tensors() {
        let weight = match tensor.source() {
            Source::Constant(value) => {
                weights.entry(id).or_insert_with(|| graph.add_constant(tensor.name(), value.clone()))
            }
            Source::Parameter(value) => {
                weights.entry(id).or_insert_with(|| graph.add_parameter(tensor.name(), value.clone()))
            }
            _ => continue,
        };
        outer.insert(id, *weight);
    }
    let mut copies = Vec::new();
    for node in callee.topological_order().into_iter().map(|op| &callee[op]) {
        let site = site.unwrap_or(node);
        let placement = node.placement().or(site.placement());
        let priority = if node.priority() == 0.0 { site.priority() } else { node.priority() };
        let inputs: Vec<_> = node.inputs().iter().map(|input| outer[input]).collect();
        let mut builder =
            Builder::new(graph).with_label(node.name()).with_placement(placement).with_priority(priority);
        let copy = builder.insert(node.op().clone(), &inputs)?;
        for (&inner, output) in node.outputs().iter().zip(graph[copy].outputs().to_vec()) {
            graph.rename_tensor(output, callee[inner].name())?;
            outer.insert(inner, output);
        }
        copies.push(copy);
    }
    Ok((callee.outputs().iter().map(|output| outer[&output.tensor]).collect(), copies))
}
