//! Never computing what is then sliced away.

use ir_core::{AxisSlice, Layout, OpId, TensorType};
use ops::{Builder, Gather, OpKind, Signature, View};
use regions::{Reads, Region};

use super::matching::{Matching, Rewritten, some};
use crate::Weight;

/// A slice of an op's result becomes that op on the slices of its inputs that its region maps name.
///
/// Where a tensor has several readers, the slices that rise from them are merged as duplicates, and then rise on.
pub(super) fn slice_inputs_instead(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::View(View::Slice(slices)), &[whole]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let producer = some!(
        graph[whole].producer().filter(|_| graph.is_private(whole) && Weight::of(graph, whole).is_none())
    );
    let (node, result) = (&graph[producer], graph[graph.result(op)].ty().clone());
    // A region is a set, and does not remember a reversal.
    let ascends = |slices: &[AxisSlice]| slices.iter().all(|slice| slice.step > 0);
    let narrowed = match node.op().kind() {
        _ if !ascends(slices) => return Ok(None),
        OpKind::View(View::Slice(earlier)) if ascends(earlier) => View::Copy.into(),
        OpKind::View(View::Reshape(_)) => View::Reshape(result.shape.clone()).into(),
        kind if treats_indices_alike(kind) || matches!(kind, OpKind::View(View::Transpose(_))) => {
            node.op().clone()
        }
        _ => return Ok(None),
    };

    let (signature, wanted) =
        (Signature::of(graph, producer)?, Region::from_slices(graph[whole].shape(), slices)?);
    let cut = |(index, &input)| {
        let needed =
            node.op().region_map(&signature, index, 0)?.backward(&wanted).ok().filter(Region::is_exact)?;
        Some((input, needed.as_slices()?))
    };
    let cuts: Vec<_> = some!(node.inputs().iter().enumerate().map(cut).collect());
    let types: Vec<_> = cuts
        .iter()
        .map(|(input, slices)| {
            let layout = View::Slice(slices.clone()).layout(&Layout::dense(graph[*input].shape()))?;
            Some(TensorType::new(graph[*input].dtype(), layout.shape()))
        })
        .collect::<Option<_>>()
        .unwrap_or_default();
    // An op that reads the whole of the sliced axis, as a softmax does, would give all of it.
    if !Signature::infer(&*narrowed, &types).is_ok_and(|signature| signature.outputs() == [result]) {
        return Ok(None);
    }
    b.stand_in_for(producer)?;
    let inputs = cuts
        .into_iter()
        .map(|(input, slices)| b.apply(View::Slice(slices), &[input]))
        .collect::<Result<Vec<_>, _>>()?;
    b.apply(narrowed, &inputs).map(Some)
}

/// A few indices along an axis that varies, such as the last, are picked from an op's inputs instead of its result.
pub(super) fn gather_inputs_instead(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (&OpKind::Gather(Gather { axis }), &[whole, indices]) = (graph[op].op().kind(), graph[op].inputs())
    else {
        return Ok(None);
    };
    let (shape, listed) = (graph[whole].shape().clone(), graph[indices].shape());
    let is_few =
        listed.len() <= 1 && !listed.is_ranged() && listed.element_count() as i64 <= shape.size(axis).low();
    let producer =
        some!(graph[whole].producer().filter(|_| is_few && shape.varies(axis) && graph.is_private(whole)));
    let (node, signature) = (graph[producer].clone(), Signature::of(graph, producer)?);
    if !treats_indices_alike(node.op().kind()) {
        return Ok(None);
    }
    let picked_axis = |(input, ty): (usize, &&TensorType)| {
        let rules = (0..ty.shape.len())
            .map(|own| node.op().reads(&signature, input, own))
            .collect::<Option<Vec<_>>>()?;
        Some(rules.iter().position(|&rule| rule == Reads::Same(axis)).filter(|&own| ty.shape.varies(own)))
    };
    let axes: Vec<_> = some!(signature.inputs().iter().enumerate().map(picked_axis).collect());
    // Two gathers from one source would change places for ever.
    if axes.iter().all(Option::is_none)
        || (matches!(node.op().kind(), OpKind::Gather(_)) && axes[0].is_some())
    {
        return Ok(None);
    }
    let (result, count) = (graph[graph.result(op)].shape().clone(), listed.element_count());
    b.stand_in_for(producer)?;
    let indices = b.reshape(indices, [count])?;
    let picked = |(&input, axis): (_, Option<usize>)| {
        axis.map_or(Ok(input), |axis| b.apply(Gather { axis }, &[input, indices]))
    };
    let inputs = node.inputs().iter().zip(axes).map(picked).collect::<Result<Vec<_>, _>>()?;
    let narrowed = b.apply(node.op().clone(), &inputs)?;
    b.reshape(narrowed, result).map(Some)
}

/// Unlike a window with its padding, say.
fn treats_indices_alike(kind: &OpKind) -> bool {
    matches!(
        kind,
        OpKind::Function(_)
            | OpKind::MatMul(_)
            | OpKind::IntegerMatMul(_)
            | OpKind::BlockMatMul(_)
            | OpKind::Attention(_)
            | OpKind::Softmax(_)
            | OpKind::Norm(_)
            | OpKind::Reduce(_)
            | OpKind::Gather(_)
    )
}
