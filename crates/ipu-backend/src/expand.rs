//! Writing out ops whose chunks would each need too much of an input.

use ir_core::{Data, TensorId};
use ops::{
    Builder, Concat, Control, Error, Function, GatherElements, Graph, Norm, OpKind, Scatter, Softmax, TopK,
};

use crate::Machine;

/// A softmax, a norm, a ranking or a scatter is written out if one of its lines takes more than this part of a tile.
const LONGEST_LINE: usize = 16;

/// Replaces attention, quantised ops, any softmax, norm or ranking along a very long axis, and scatters of very many slices, by ops
/// that spread over tiles. Says how many it replaced, in bodies too.
pub(crate) fn expand(graph: &mut Graph, machine: &Machine) -> Result<usize, Error> {
    let (mut pending, mut count) = (graph.ops_since(0), 0);
    while let Some(op) = pending.pop() {
        let (node, first_new) = (graph[op].clone(), graph.op_bound());
        if let OpKind::Control(control) = node.op().kind() {
            let mut bodies = control.bodies().to_vec();
            count += bodies.iter_mut().map(|body| expand(body, machine)).sum::<Result<usize, _>>()?;
            *graph.op_mut(op)? = Control::new(control.flow(), bodies)?.into();
            continue;
        }
        let (&[x, ..], &[old]) = (node.inputs(), node.outputs()) else { continue };
        let ty = graph[x].ty().clone();
        let line_bytes = machine.tile_bytes / LONGEST_LINE;
        let is_long = |axis: usize| ty.shape[axis] > line_bytes / ty.dtype.size();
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
            &OpKind::TopK(top) if is_long(top.axis) => {
                ranked_in_blocks(b, top, x, line_bytes / ty.dtype.size())?
            }
            OpKind::Scatter(scatter @ Scatter::Slices { .. }) => {
                scattered_in_turns(b, scatter, node.inputs(), line_bytes)?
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

/// The best of each block's best. Equal candidates stay in the order of their indices, so ties fall as they did.
fn ranked_in_blocks(
    b: &mut Builder<'_>,
    top: TopK,
    x: TensorId,
    longest: usize,
) -> Result<Option<TensorId>, Error> {
    let (mut shape, count) = (b.ty(x)?.shape, top.count);
    let [outer, inner] =
        [&shape[..top.axis], &shape[top.axis + 1..]].map(|lens| lens.iter().product::<usize>());
    let len = shape[top.axis];
    // So a block is about as long as the list of candidates.
    let block = len.saturating_mul(count).isqrt().min(longest).max(2 * count);
    if outer * inner * count == 0 || len < 2 * block {
        return Ok(None);
    }
    let (blocks, lines) = (len / block, b.reshape(x, [outer, len, inner])?);
    let whole = b
        .slice(lines, 1, 0..blocks * block)
        .and_then(|whole| b.reshape(whole, [outer, blocks, block, inner]))?;
    let within = b.apply(TopK { axis: 2, ..top }, &[whole])?;
    let starts =
        b.constant(Data::new([blocks, 1, 1], Vec::from_iter((0..blocks).map(|own| (own * block) as i64)))?);
    let best =
        [b.apply(GatherElements { axis: 2 }, &[whole, within])?, b.apply(Function::Add, &[within, starts])?];

    // All that lie past the last whole block are candidates too.
    let rest = blocks * block..len;
    let numbers = b.constant(Data::new([rest.len(), 1], Vec::from_iter(rest.clone().map(|own| own as i64)))?);
    let rest = [b.slice(lines, 1, rest.clone())?, b.expand(numbers, [outer, rest.len(), inner])?];
    let mut candidates = |which: usize| {
        let listed = b.reshape(best[which], [outer, blocks * count, inner])?;
        b.apply(Concat { axis: 1 }, &[listed, rest[which]])
    };
    let (values, indices) = (candidates(0)?, candidates(1)?);
    let chosen = b.apply(TopK { axis: 1, ..top }, &[values])?;
    let found = b.apply(GatherElements { axis: 1 }, &[indices, chosen])?;
    shape[top.axis] = count;
    b.reshape(found, shape).map(Some)
}

/// Every tile that holds a part of the tensor gets all the indices, so very many are taken a few at a time.
fn scattered_in_turns(
    b: &mut Builder<'_>,
    scatter: &Scatter,
    inputs: &[TensorId],
    most_bytes: usize,
) -> Result<Option<TensorId>, Error> {
    let (mut data, indices, updates) = (inputs[0], b.ty(inputs[1])?, b.ty(inputs[2])?);
    let (rows, slice) = updates.shape.split_at(indices.shape.len() - 1);
    let (count, depth) = (rows.iter().product::<usize>(), indices.shape[rows.len()]);
    let at_once = (most_bytes / (depth * indices.dtype.size()).max(updates.dtype.size())).max(1);
    if count <= at_once {
        return Ok(None);
    }
    let listed = [b.reshape(inputs[1], [count, depth])?, b.reshape(inputs[2], [&[count], slice].concat())?];
    for first in (0..count).step_by(at_once) {
        let [indices, updates] = listed.map(|all| b.slice(all, 0, first..count.min(first + at_once)));
        data = b.apply(scatter.clone(), &[data, indices?, updates?])?;
    }
    Ok(Some(data))
}
