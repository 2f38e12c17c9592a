//! Simplifying the bodies of branches and loops.

use ir_core::{OpId, TensorId};
use ops::{Builder, Control, Flow, Function, Graph, OpKind, View};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::inline::splice;

/// The most views and conversions that follow a constant into a body.
const MAX_CHAIN: usize = 16;

/// Remakes each branch and loop with only the captures and outputs that are used, and with the constants that it
/// captures inside its bodies, where they can be folded and packed. Each new body goes through `simplify`.
pub(super) fn rebuild_all(
    graph: &mut Graph,
    simplify: &mut dyn FnMut(&mut Graph) -> Result<(), Error>,
) -> Result<(), Error> {
    for op in graph.topological_order().into_iter().rev() {
        let OpKind::Control(control) = graph[op].op().kind() else { continue };
        if graph[op].outputs().iter().any(|&output| graph[output].is_used()) {
            rebuild(graph, op, &control.clone(), simplify)?;
        } else {
            graph.remove_op(op)?;
        }
    }
    graph.prune();
    Ok(())
}

fn rebuild(
    graph: &mut Graph,
    op: OpId,
    control: &Control,
    simplify: &mut dyn FnMut(&mut Graph) -> Result<(), Error>,
) -> Result<(), Error> {
    let (flow, node) = (control.flow(), graph[op].clone());
    let (own, captured) = node.inputs().split_at(flow.op_inputs());
    let is_kept = |&output: &usize| output < flow.carried() || graph[node.outputs()[output]].is_used();
    let kept: Vec<_> = (0..node.outputs().len()).filter(is_kept).collect();
    let is_read = |position: usize| {
        control.bodies().iter().any(|body| body[body.inputs()[flow.body_inputs() + position]].is_used())
    };
    let read = captured.iter().enumerate().filter(|&(position, _)| is_read(position));
    let mut passed: Vec<_> =
        read.map(|(_, &outer)| outer).filter(|&outer| chain(graph, outer).is_none()).collect();
    passed.sort();
    passed.dedup();

    let mut bodies = Vec::new();
    for old in control.bodies() {
        let mut body = remake(graph, flow, old, captured, &passed, &kept)?;
        simplify(&mut body)?;
        bodies.push(body);
    }
    let new = Builder::replacing(graph, op)?.insert(Control::new(flow, bodies)?, &[own, &passed].concat())?;
    for (position, new) in kept.into_iter().zip(graph[new].outputs().to_vec()) {
        let old = node.outputs()[position];
        graph.rename_tensor(new, graph[old].name().to_owned())?;
        graph.replace_uses(old, new)?;
    }
    graph.remove_op(op)?;
    Ok(())
}

/// A body that captures just `passed`, and gives just the outputs in `kept`.
fn remake(
    outer: &Graph,
    flow: Flow,
    old: &Graph,
    captured: &[TensorId],
    passed: &[TensorId],
    kept: &[usize],
) -> Result<Graph, Error> {
    let mut body = Graph::new(old.name());
    let (own, old_captured) = old.inputs().split_at(flow.body_inputs());
    let mut inputs = FxHashMap::default();
    for &input in own {
        inputs.insert(input, body.add_input(old[input].name(), old[input].ty().clone())?);
    }
    let mut inside = FxHashMap::default();
    for &tensor in passed {
        inside.insert(tensor, body.add_input(outer[tensor].name(), outer[tensor].ty().clone())?);
    }
    for (&input, &tensor) in old_captured.iter().zip(captured) {
        let copy = chain(outer, tensor).map(|(constant, ops)| copy_chain(outer, constant, &ops, &mut body));
        inputs.extend(copy.transpose()?.or(inside.get(&tensor).copied()).map(|new| (input, new)));
    }
    let (results, _) = splice(&mut body, old, inputs, None, &mut FxHashMap::default())?;
    for &position in kept {
        body.add_output(&old.outputs()[position].name, results[position])?;
    }
    Ok(body)
}

/// The constant that a tensor is a view or a conversion of, and the ops from there to it.
fn chain(graph: &Graph, mut tensor: TensorId) -> Option<(TensorId, Vec<OpId>)> {
    let mut ops = Vec::new();
    while graph[tensor].constant().is_none() {
        let op = graph[tensor].producer().filter(|_| ops.len() < MAX_CHAIN)?;
        match graph[op].op().kind() {
            OpKind::View(View::Copy) => return None,
            OpKind::View(_) | OpKind::Function(Function::Cast(_)) => ops.insert(0, op),
            _ => return None,
        }
        tensor = graph[op].inputs()[0];
    }
    Some((tensor, ops))
}

fn copy_chain(outer: &Graph, constant: TensorId, ops: &[OpId], body: &mut Graph) -> Result<TensorId, Error> {
    let value =
        outer[constant].constant().ok_or_else(|| ir_core::Error::Undefined(outer[constant].name().into()))?;
    let start = body.add_constant(outer[constant].name(), value.clone());
    let apply = |tensor, &op: &OpId| {
        Builder::new(body)
            .with_label(outer[op].name())
            .apply(outer[op].op().clone().with_in_place(None), &[tensor])
    };
    Ok(ops.iter().try_fold(start, apply)?)
}
