//! Expresses the ops that have no kernel in those that have one.

use ir_core::{DType, Data, OpId, TensorId};
use ops::Function::{Div, Sub};
use ops::{
    Builder, Conv, Error, FixedPoint, Graph, IntegerConv, OpKind, PoolKind, Reduce, ReduceKind, Window,
};
use transforms::Weight;

/// Says how many ops it replaced.
pub(crate) fn adapt(graph: &mut Graph) -> Result<usize, Error> {
    let (mut pending, mut count) = (graph.ops_since(0), 0);
    while let Some(op) = pending.pop() {
        let (&[old], first_new) = (graph[op].outputs(), graph.op_bound()) else { continue };
        let name = graph[op].name().to_owned();
        let Some(new) = replacement(&mut Builder::replacing(graph, op)?, op)
            .map_err(|error| error.at(format!("node {name:?}")))?
        else {
            continue;
        };
        graph.rename_tensor(new, graph[old].name().to_owned())?;
        graph.replace_uses(old, new)?;
        graph.remove_op(op)?;
        pending.extend(graph.ops_since(first_new));
        count += 1;
    }
    graph.prune();
    Ok(count)
}

fn replacement(b: &mut Builder<'_>, op: OpId) -> Result<Option<TensorId>, Error> {
    let node = b.graph()[op].clone();
    let (inputs, result) = (node.inputs(), b.ty(node.outputs()[0])?);
    let Some(source) = inputs.first().map(|&x| b.ty(x)).transpose()? else { return Ok(None) };
    Ok(Some(match node.op().kind() {
        OpKind::Conv(conv) if conv.transposed.is_some() => b.convolved_by_phases(
            conv,
            [inputs[0], inputs[1]],
            &result.shape[2..],
            &mut |b, phase, inputs| b.apply(phase, &inputs),
        )?,
        OpKind::IntegerConv(IntegerConv(conv))
            if let Some(factor) = global_factor(b.graph(), conv, inputs) =>
        {
            let factor = b.constant(Data::scalar(factor));
            let (zeros, sum) =
                (b.expand(inputs[2], &source.shape[2..])?, |axes| FixedPoint::Sum(Vec::from_iter(axes)));
            let sums = [
                b.apply(sum(2..source.shape.len()), &[inputs[0], factor])?,
                b.apply(sum(0..conv.windows.len()), &[zeros, factor])?,
            ];
            b.apply(Sub, &sums)?
        }
        OpKind::Pool(pool) if pool.kind != PoolKind::Max && is_global(&pool.windows, &source.shape) => {
            b.apply(Reduce { kind: ReduceKind::Mean, axes: (2..source.shape.len()).collect() }, inputs)?
        }
        OpKind::Pool(pool) if pool.kind != PoolKind::Max => {
            let terms = [b.pool_sums(pool, inputs[0])?, b.pool_counts(pool, &source)?];
            b.apply(Div, &terms)?
        }
        OpKind::Reduce(Reduce { kind: ReduceKind::Mean, axes }) if source.dtype == DType::F32 => {
            let total = b.apply(Reduce { kind: ReduceKind::Sum, axes: axes.clone() }, inputs)?;
            b.with_scalar(Div, total, axes.iter().map(|&axis| source.shape[axis] as f64).product())?
        }
        kind => return b.written_out(kind, inputs),
    }))
}

fn is_global(windows: &[Window], shape: &[usize]) -> bool {
    windows.iter().zip(&shape[2..]).all(|(own, &len)| (own.size, own.before, own.after) == (len, 0, 0))
}

/// The one weight of a convolution that only sums each channel, as a global average does. A sum needs no more than a row at a time.
fn global_factor(graph: &Graph, conv: &Conv, inputs: &[TensorId]) -> Option<i32> {
    let (shape, single) = (graph[inputs[0]].shape(), |input: usize| {
        Some(Weight::of(graph, inputs[input])?.data.splat_value()?.to_int() as i32)
    });
    let fits = is_global(&conv.windows, shape)
        && graph[inputs[1]].shape()[..2] == [shape[1], 1]
        && conv.groups == shape[1];
    fits.then(|| Some(single(1)? - single(3)?))?
}
