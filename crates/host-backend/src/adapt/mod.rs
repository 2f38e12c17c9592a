//! Rewrites that suit the CPU alone: what has no kernel, or only a slow one, is said in ops that have.

mod norms;
mod precision;
mod rule;
mod windows;

use std::collections::BTreeSet;

use ir_core::OpId;
use ops::{Builder, Graph, OpKind, Signature, View};
use topocons::TopoCons;
use transforms::Weight;

use crate::{Error, Options};
use rule::Rewritten;

/// Leaves alone any op that must run before or after another.
pub(crate) fn adapt(graph: &mut Graph, options: &Options) -> Result<(), Error> {
    let (constraints, unpacked) = (&options.storage.constraints, options.unpacked());

    ops::verify_types(graph)?;
    check_custom_ops(graph)?;
    let mut widening = precision::Widening::new(graph);
    // The casts that hid a pattern are now gone. Simplifying could remove a constrained op, though.
    if sweep(graph, constraints, |b, op| widening.rewrite(b, op))? && constraints.iter().next().is_none() {
        transforms::simplify(graph)?;
    }
    let mut images = norms::Images::default();
    sweep(graph, constraints, |b, op| images.rewrite(b, op))?;
    sweep(graph, constraints, windows::regroup)?;
    sweep(graph, constraints, windows::separate)?;
    sweep(graph, constraints, windows::pad_explicitly)?;
    sweep(graph, constraints, start_in_arena)?;
    sweep(graph, constraints, |b, op| dequantise_first(b, op, &unpacked))?;
    Ok(())
}

/// The kernel for weights in blocks always packs them.
fn dequantise_first(b: &mut Builder<'_>, op: OpId, unpacked: &BTreeSet<String>) -> Rewritten {
    let (graph, inputs) = (b.graph(), b.graph()[op].inputs().to_vec());
    match *graph[op].op().kind() {
        OpKind::BlockMatMul(product)
            if Weight::of(graph, inputs[1])
                .is_some_and(|codes| unpacked.contains(graph[codes.root].name())) =>
        {
            let weights =
                b.block_weights(product, &inputs).and_then(|weights| b.transpose_matrices(weights))?;
            b.matmul(inputs[0], weights).map(Some)
        }
        _ => Ok(None),
    }
}

/// Planning would only say that it cannot run one, and not why.
fn check_custom_ops(graph: &Graph) -> Result<(), ops::Error> {
    for (op, node) in graph.nodes().filter(|(_, node)| matches!(node.op().kind(), OpKind::Custom(_))) {
        let signature = Signature::of(graph, op)?;
        let prepared = match signature.inputs().iter().any(|ty| ty.shape.is_ranged()) {
            true => Err(ops::Error::Ranged("the shape of its input".into())),
            false => node.op().evaluator(&signature),
        };
        prepared.map_err(|error| error.at(ops::describe(graph, node)))?;
    }
    Ok(())
}

/// A scatter into one number, as the gradient of an embedding is, fills its result first. Otherwise the number
/// would be written out in full as a weight.
fn start_in_arena(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let node = &b.graph()[op];
    let repeats = |tensor| {
        Weight::of(b.graph(), tensor)
            .and_then(|weight| weight.layout())
            .is_some_and(|layout| layout.repeats())
    };
    if !matches!(node.op().kind(), OpKind::Scatter(_) | OpKind::Dynamic(_)) || !repeats(node.inputs()[0]) {
        return Ok(None);
    }
    let (payload, mut inputs) = (node.op().clone(), node.inputs().to_vec());
    let copy = b.insert(View::Copy, &inputs[..1])?;
    inputs[0] = b.graph()[copy].outputs()[0];
    b.apply(payload, &inputs).map(Some)
}

/// Offers each op with one output to a rule, in order, and says whether any was replaced.
fn sweep(
    graph: &mut Graph,
    constraints: &TopoCons,
    mut rule: impl FnMut(&mut Builder<'_>, OpId) -> Rewritten,
) -> Result<bool, Error> {
    let (mut has_changed, mut has_litter) = (false, false);
    for op in graph.topological_order().into_iter().filter(|&op| !constraints.has_constraint(op)) {
        let (&[old], first_new) = (graph[op].outputs(), graph.tensor_bound()) else { continue };
        let rewritten = rule(&mut Builder::replacing(graph, op)?, op);
        let Some(new) = transforms::if_lengths_allow(graph, op, rewritten)? else {
            has_litter |= graph.tensor_bound() > first_new;
            continue;
        };
        if new.index() >= first_new {
            graph.rename_tensor(new, graph[old].name().to_owned())?;
        }
        graph.replace_uses(old, new)?;
        has_changed = true;
    }
    if has_changed || has_litter {
        graph.prune();
    }
    Ok(has_changed)
}
