//! Checking graphs that came from elsewhere, or out of a pass.

use ir_core::OpId;

use crate::error::require;
use crate::{Call, Error, Graph, Ir, OpKind, Signature, describe};

/// Checks an IR's structure, and that each op's outputs have the types that it infers, its in-place
/// decision is one that it offers, and each call is up to date with its callee.
pub fn verify(ir: &Ir) -> Result<(), Error> {
    ir.verify()?;
    for graph in ir.graphs() {
        for (op, node) in graph.nodes() {
            verify_op(ir, graph, op).map_err(|error| error.at(describe(graph, node)))?;
        }
    }
    Ok(())
}

/// Checks that each tensor in use has a value, and that each op's outputs have the types that it infers. A
/// [`Builder`](crate::Builder) keeps that so, but a graph's own edits know no op. Passes begin with this.
pub fn verify_types(graph: &Graph) -> Result<(), Error> {
    graph.verify()?;
    graph.nodes().try_for_each(|(op, node)| {
        typed_signature(graph, op).map(drop).map_err(|error| error.at(describe(graph, node)))
    })
}

fn typed_signature(graph: &Graph, op: OpId) -> Result<Signature<'_>, Error> {
    let (signature, outputs) =
        (Signature::of(graph, op)?, graph[op].outputs().iter().map(|&output| graph[output].ty()));
    require!(
        outputs.clone().eq(signature.outputs()),
        "it gives {:?}, but its outputs are {:?}",
        signature.outputs(),
        outputs.collect::<Vec<_>>()
    );
    Ok(signature)
}

fn verify_op(ir: &Ir, graph: &Graph, op: OpId) -> Result<(), Error> {
    let (node, signature) = (&graph[op], typed_signature(graph, op)?);
    if let Some(mode) = node.op().in_place() {
        require!(node.op().in_place_modes(&signature).contains(&mode), "it cannot run in place as {mode:?}");
    }
    if let OpKind::Call(call) = node.op().kind() {
        require!(
            Call::new(ir.graph(call.callee())?)? == *call,
            "{} has changed since the call was made",
            call.callee()
        );
    }
    Ok(())
}
