//! The check that tests run after every pass.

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

fn verify_op(ir: &Ir, graph: &Graph, op: OpId) -> Result<(), Error> {
    let (node, signature) = (&graph[op], Signature::of(graph, op)?);
    let outputs: Vec<_> = node.outputs().iter().map(|&output| graph[output].ty().clone()).collect();
    require!(
        outputs == signature.outputs(),
        "it gives {:?}, but its outputs are {outputs:?}",
        signature.outputs()
    );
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
