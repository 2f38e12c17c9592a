//! A product of one-hot rows and a table, as JAX and TensorFlow write an embedding, is a lookup.

use ir_core::{Data, OpId, Scalar, TensorId, TensorType};
use ops::Function::{And, Cast, Equal, Less, Select};
use ops::{Builder, Gather, Graph, OpKind, View};

use super::matching::{Matching, Rewritten, some};

/// The table is copied to give it a row of zeros, which is not worth it for a larger one.
const MAX_TABLE_BYTES: usize = 1 << 24;

/// The indices that a tensor's rows are one-hot for: `Cast(indices == [0, 1, ..])`, however the rows are reshaped.
fn indices_of(graph: &Graph, mut rows: TensorId, classes: usize) -> Option<TensorId> {
    while let Some((OpKind::View(View::Reshape(_)), &[before])) = graph.made_by(rows) {
        rows = before;
    }
    let [hot] = graph.arguments(rows, Cast(graph[rows].dtype()))?;
    let counts = |tensor: TensorId| {
        let list = graph[tensor].constant().filter(|list| list.ty().shape.last() == Some(&classes));
        list.is_some_and(|list| list.scalars().eq((0..classes as i128).map(Scalar::Int)))
    };
    let [indices, _] = graph.either_way(hot, Equal).find(|&[_, list]| counts(list))?;
    let ty = graph[indices].ty();
    let holds_ends = ty.dtype.bounds().is_some_and(|(low, high)| low < 0 && high >= classes as i128);
    (holds_ends && ty.shape.last() == Some(&1)).then_some(indices)
}

pub(super) fn look_up(b: &mut Builder<'_>, op: OpId) -> Rewritten {
    let graph = b.graph();
    let (OpKind::MatMul(_), &[rows, weights]) = (graph[op].op().kind(), graph[op].inputs()) else {
        return Ok(None);
    };
    let table = some!(graph[weights].constant().filter(|table| table.bytes().len() <= MAX_TABLE_BYTES));
    let &[classes, width] = &table.ty().shape[..] else { return Ok(None) };
    let indices = some!(indices_of(graph, rows, classes));
    // Zero times an infinity would reach every row.
    if !table.scalars().all(|weight| weight.to_f64().is_finite()) {
        return Ok(None);
    }
    let with_zeros = table.scalars().chain(std::iter::repeat(Scalar::Int(0)));
    let table = Data::from_scalars(TensorType::new(table.ty().dtype, [classes + 1, width]), with_zeros)?;
    let shape = graph[rows].shape().clone();
    let (table, indices) = (b.constant(table), b.reshape(indices, shape.select(0..shape.len() - 1))?);
    let (before, after) = (b.scalar_like(-1.0, indices)?, b.scalar_like(classes as f64, indices)?);
    let (above, below) = (b.apply(Less, &[before, indices])?, b.apply(Less, &[indices, after])?);
    let is_class = b.apply(And, &[above, below])?;
    let picked = b.apply(Select, &[is_class, indices, after])?;
    b.apply(Gather { axis: 0 }, &[table, picked]).map(Some)
}
