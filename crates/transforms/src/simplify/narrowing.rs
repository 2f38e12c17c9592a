//! Never computing what is then sliced away.

use ir_core::{AxisSlice, OpId};
use ops::{Builder, OpKind, Signature, View};
use regions::Region;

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
        // These treat every index along an axis alike, unlike a window with its padding.
        OpKind::View(View::Transpose(_))
        | OpKind::Function(_)
        | OpKind::MatMul(_)
        | OpKind::IntegerMatMul(_)
        | OpKind::BlockMatMul(_)
        | OpKind::Attention(_)
        | OpKind::Softmax(_)
        | OpKind::Norm(_)
        | OpKind::Reduce(_)
        | OpKind::Gather(_) => node.op().clone(),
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
            ir_core::TensorType::new(
                graph[*input].dtype(),
                slices.iter().map(|slice| slice.len).collect::<Vec<_>>(),
            )
        })
        .collect();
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
