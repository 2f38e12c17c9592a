//! Writing out ops whose chunks would each need too much of an input.

use ops::{Builder, Error, Graph, Norm, OpKind, Softmax};

use crate::Machine;

/// A softmax or a norm is written out if one of its lines takes more than this part of a tile.
const LONGEST_LINE: usize = 16;

/// Replaces attention, quantised ops, and any softmax or norm along a very long axis, by ops that spread over tiles.
/// Says how many it replaced.
pub(crate) fn expand(graph: &mut Graph, machine: &Machine) -> Result<usize, Error> {
    let (mut pending, mut count) = (graph.ops_since(0), 0);
    while let Some(op) = pending.pop() {
        let (node, first_new) = (graph[op].clone(), graph.op_bound());
        let (&[x, ..], &[old]) = (node.inputs(), node.outputs()) else { continue };
        let ty = graph[x].ty().clone();
        let is_long = |axis: usize| ty.shape[axis] > machine.tile_bytes / LONGEST_LINE / ty.dtype.size();
        let sums = ops::sum_type(graph, &node);
        let b = &mut Builder::replacing(graph, op)?;
        let new = match node.op().kind() {
            OpKind::Softmax(Softmax { axis, .. }) | OpKind::Norm(Norm { axis, .. }) if !is_long(*axis) => {
                None
            }
            // A tile could seldom hold all the keys and values of a head, whereas the chip easily holds the scores.
            kind @ (OpKind::Attention(_) | OpKind::Softmax(_) | OpKind::Norm(_)) => {
                b.written_out(kind, node.inputs())?
            }
            OpKind::FixedPoint(_) => None,
            kind => b.decomposed(kind, node.inputs(), sums)?,
        };
        let Some(new) = new else { continue };
        graph.rename_tensor(new, graph[old].name().to_owned())?;
        graph.replace_uses(old, new)?;
        graph.remove_op(op)?;
        pending.extend(graph.ops_since(first_new));
        count += 1;
    }
    Ok(count)
}
