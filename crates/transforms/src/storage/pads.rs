//! Pads as concatenations, so that a producer writes into either in the same way.

use ir_core::{Shape, TensorId};
use ops::{Builder, Concat, Graph, OpKind, View};
use topocons::TopoCons;

use crate::Error;

pub(super) fn expand(graph: &mut Graph, constraints: &mut TopoCons) -> Result<(), Error> {
    for op in graph.topological_order() {
        let (OpKind::Pad(pad), &[x, value], &[old]) =
            (graph[op].op().kind(), graph[op].inputs(), graph[op].outputs())
        else {
            continue;
        };
        let (margins, name, first_new) =
            (pad.margins.clone(), graph[old].name().to_owned(), graph.op_bound());
        let mut builder = Builder::replacing(graph, op)?;
        let mut padded = x;
        for (axis, (before, after)) in
            margins.into_iter().enumerate().rev().filter(|&(_, margins)| margins != (0, 0))
        {
            let shape = builder.ty(padded)?.shape;
            let mut margin = |len: usize| {
                (len > 0).then(|| filled(&mut builder, value, shape.with(axis, len))).transpose()
            };
            let parts: Vec<_> =
                [margin(before)?, Some(padded), margin(after)?].into_iter().flatten().collect();
            padded = builder.apply(Concat { axis }, &parts)?;
        }
        if padded != x {
            graph.rename_tensor(padded, name)?;
        }
        graph.replace_uses(old, padded)?;
        graph.remove_op(op)?;
        constraints.transfer(graph, op, &graph.ops_since(first_new))?;
    }
    Ok(())
}

fn filled(b: &mut Builder<'_>, value: TensorId, shape: Shape) -> Result<TensorId, ops::Error> {
    if shape.is_ranged() {
        return b.expand(value, shape);
    }
    // Folding would write it out as a weight.
    b.insert(View::Expand(shape), &[value]).map(|op| b.graph()[op].outputs()[0])
}
