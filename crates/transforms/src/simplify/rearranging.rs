//! Ops that move elements: fewer of them, and views where possible.

use ir_core::{AxisSlice, Layout, OpId, Permutation, Shape, TensorId};
use ops::{Builder, Gather, Graph, IntegerConv, MatMul, OpKind, Repack, Scatter, View};

use super::matching::{Matching, Rewritten, some};

/// How many ops back a rule looks.
const LOOK_BACK: usize = 8;

/// Several views in a row that come to one reshape or one transpose.
pub(super) fn view_chain(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (mut source, mut views, mut best) = (graph.result(op), Vec::new(), None);
    while let Some((OpKind::View(view), &[input])) = graph.made_by(source).filter(|_| views.len() < LOOK_BACK)
    {
        if matches!(view, View::Truncate(..)) {
            break;
        }
        views.push(view);
        source = input;
        let whole = Layout::dense(graph[source].shape());
        let composed = views.iter().rev().try_fold(whole.clone(), |layout, view| view.layout(&layout));
        if let Some(single) =
            composed.filter(|_| views.len() > 1).and_then(|layout| as_one_view(&whole, &layout))
        {
            best = Some((source, single));
        }
    }
    let (source, view) = some!(best);
    b.apply(view, &[source]).map(Some)
}

/// Of several reshapes in a row that close or open gaps, only the last shape matters.
pub(super) fn repack_once(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let reshaped = |tensor: TensorId| match graph.made_by(tensor)? {
        (OpKind::Repack(Repack::Reshape(_)), &[x]) => Some((x, true)),
        (OpKind::View(View::Reshape(_)), &[x]) => Some((x, false)),
        _ => None,
    };
    let chain = std::iter::successors(reshaped(graph.result(op)), |&(x, _)| reshaped(x)).take(LOOK_BACK);
    let (source, _) = some!(chain.filter(|&(_, copies)| copies).skip(1).last());
    b.reshape(source, graph[graph.result(op)].shape().clone()).map(Some)
}

fn as_one_view(whole: &Layout, part: &Layout) -> Option<View> {
    if part.is_dense() && part.span() == whole.span() && part.shape().lies_like(whole.shape()) {
        return Some(View::Reshape(part.shape().clone()));
    }
    let permutation: Permutation = whole.axis_order().then(&part.axis_order().inverse())?;
    (whole.transposed(&permutation)? == *part).then_some(View::Transpose(permutation))
}

/// A gather of evenly spaced constant indices is a slice.
pub(super) fn regular_gather(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Gather(Gather { axis }), &[table, indices]) = (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let (listed, len) = (some!(graph[indices].constant()), graph[table].shape().size(axis));
    // Along an axis that varies, only an index that every run has names the same element in each.
    if len.fixed().is_none() && !listed.scalars().all(|index| (0..len.low().into()).contains(&index.to_int()))
    {
        return Ok(None);
    }
    let indices = listed.scalars().map(|index| Gather::resolve(index, graph[table].shape()[axis]));
    let indices = indices.collect::<Result<Vec<_>, _>>()?;
    let gap = |pair: &[usize]| pair[1] as isize - pair[0] as isize;
    let step = indices.windows(2).next().map_or(1, gap);
    if step == 0 || indices.windows(2).any(|pair| gap(pair) != step) {
        return Ok(None);
    }
    let shape = graph[graph.result(op)].shape().clone();
    let sliced = b.slice(
        table,
        axis,
        AxisSlice { start: indices.first().copied().unwrap_or(0), step, len: indices.len() },
    )?;
    b.reshape(sliced, shape).map(Some)
}

/// Exporters transpose a tensor to scatter into a later axis of it. Scattering where it lies spares two copies of it all.
pub(super) fn scatter_through_transpose(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::Scatter(Scatter::Slices { order, combine }), &[turned, indices, updates]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let Some((OpKind::View(View::Transpose(permutation)), &[data])) = graph.made_by(turned) else {
        return Ok(None);
    };
    let (scatter, turn) = (
        Scatter::Slices { order: some!(permutation.then(order)), combine: *combine },
        View::Transpose(permutation.clone()),
    );
    let scattered = b.apply(scatter, &[data, indices, updates])?;
    b.apply(turn, &[scattered]).map(Some)
}

pub(super) fn empty_parts(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let &OpKind::Concat(concat) = graph[op].op().kind() else { return Ok(None) };
    let parts: Vec<_> =
        graph[op].inputs().iter().copied().filter(|&part| graph[part].shape()[concat.axis] > 0).collect();
    if parts.is_empty() || parts.len() == graph[op].inputs().len() {
        Ok(None)
    } else {
        b.apply(concat, &parts).map(Some)
    }
}

/// A concatenation that extends an earlier one is built on it, so that all of them can share one buffer.
pub(super) fn growing_concat(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Concat(concat), parts) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let (mut so_far, mut rest) = (parts[0], &parts[1..]);
    loop {
        let readers = graph[so_far]
            .consumers()
            .take(4 * LOOK_BACK)
            .filter(|port| port.index == 0)
            .map(|port| &graph[port.op]);
        let earlier = readers.filter(|node| {
            *node.op().kind() == OpKind::Concat(concat) && (2..=rest.len()).contains(&node.inputs().len())
        });
        let Some(prefix) = earlier
            .filter(|node| rest.starts_with(&node.inputs()[1..]))
            .max_by_key(|node| node.inputs().len())
        else {
            break;
        };
        (so_far, rest) = (prefix.outputs()[0], &rest[prefix.inputs().len() - 1..]);
    }
    if so_far == parts[0] {
        return Ok(None);
    }
    let parts = [&[so_far], rest].concat();
    b.apply(concat, &parts).map(Some)
}

/// Zeros around a convolution's input become its own padding.
pub(super) fn pad_into_conv(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let mut inputs = graph[op].inputs().to_vec();
    let (conv, zero) = match graph[op].op().kind() {
        OpKind::Conv(conv) => (conv, Some(0.0)),
        OpKind::IntegerConv(IntegerConv(conv)) => (conv, graph.number(inputs[2])),
        _ => return Ok(None),
    };
    let Some((OpKind::Pad(pad), &[x, value])) = graph.made_by(inputs[0]) else { return Ok(None) };
    if conv.transposed.is_some()
        || pad.margins[..2] != [(0, 0); 2]
        || zero.is_none()
        || graph.number(value) != zero
    {
        return Ok(None);
    }
    let mut conv = conv.clone();
    for (window, (before, after)) in conv.windows.iter_mut().zip(&pad.margins[2..]) {
        (window.before, window.after) = (window.before + before, window.after + after);
    }
    inputs[0] = x;
    if inputs.len() == 2 { b.apply(conv, &inputs) } else { b.apply(IntegerConv(conv), &inputs) }.map(Some)
}

/// Exporters flatten the rows around a matmul and its bias. Moving the second reshape up until it meets
/// the first leaves nothing between the matmul and what could be fused with it.
pub(super) fn reshape_above_matmul(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::View(View::Reshape(shape)) | OpKind::Repack(Repack::Reshape(shape)), &[x]) =
        (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    if shape.len() < 2
        || shape.extents().last() != graph[x].shape().extents().last()
        || shape.varies(shape.len() - 1)
        || !is_rowwise_product(graph, x, LOOK_BACK)
    {
        return Ok(None);
    }
    let (kind, inputs) = some!(graph.made_by(x));
    let (kind, mut inputs, mut shape) = (kind.clone(), inputs.to_vec(), shape.clone());
    b.stand_in_for(some!(graph[x].producer()))?;
    let OpKind::Function(function) = kind else {
        shape = shape.with(shape.len() - 1, b.ty(inputs[1])?.shape.extent(0));
        let rows = b.reshape(inputs[0], shape)?;
        return b.apply(MatMul, &[rows, inputs[1]]).map(Some);
    };
    for input in &mut inputs {
        let own = b.ty(*input)?.shape;
        let per_column = Shape::from(own.last_chunk::<1>().map_or(&[][..], |last| last));
        *input = b.reshape(*input, if is_per_column(b.graph(), *input) { &per_column } else { &shape })?;
    }
    b.apply(function, &inputs).map(Some)
}

fn is_per_column(graph: &Graph, tensor: TensorId) -> bool {
    graph[tensor].producer().is_none() && graph[tensor].shape().iter().rev().skip(1).all(|&len| len == 1)
}

/// Whether a private tensor is a product with one matrix, perhaps then scaled or shifted column by column.
fn is_rowwise_product(graph: &Graph, tensor: TensorId, depth: usize) -> bool {
    match graph.made_by(tensor).filter(|_| graph.is_private(tensor) && depth > 0) {
        Some((OpKind::MatMul(_), &[rows, matrix])) => {
            graph[matrix].shape().len() == 2
                && matches!(
                    graph.made_by(rows),
                    Some((OpKind::View(View::Reshape(_)) | OpKind::Repack(_), _))
                )
        }
        Some((OpKind::Function(_), inputs)) => {
            let mut others = inputs.iter().filter(|&&input| !is_per_column(graph, input));
            matches!((others.next(), others.next()), (Some(&x), None) if graph[x].shape() == graph[tensor].shape() && is_rowwise_product(graph, x, depth - 1))
        }
        _ => false,
    }
}
