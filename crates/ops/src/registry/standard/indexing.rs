//! Ops that look elements up, or choose them, by index.

use ir_core::{DType, Extent, Shape, Size, TensorId};
use reference::Function::{Add, Equal, Less, LessOrEqual, Mul, Select, Sub};
use reference::shapes::matrices;
use reference::{Gather, GatherElements, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{axis, known_len, node_axis, sizes};
use crate::registry::steps::along;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Gather", 1, |b, node| b.apply(Gather { axis: node_axis(b, node, 0)? }, &node.inputs()?));
    registry.define("GatherElements", 11, |b, node| {
        let (axis, indices) = (node_axis(b, node, 0)?, node.input(1)?);
        let data = corner(b, node.input(0)?, &b.shape_of(indices)?, axis)?;
        b.apply(GatherElements { axis }, &[data, indices])
    });
    registry.define("GatherND", 11, gather_slices);
    registry.define("OneHot", 9, one_hot);
    registry.define("ReverseSequence", 10, reverse_sequence);
    registry.define("Trilu", 14, triangle);
}

/// The part of `data` that indices of this shape can reach along `axis`.
pub(super) fn corner(
    b: &mut Builder<'_>,
    data: TensorId,
    indices: &Shape,
    axis: usize,
) -> Result<TensorId, Error> {
    let shape = b.shape_of(data)?;
    let others = (0..shape.len()).filter(|&other| other != axis);
    require!(
        indices.len() == shape.len()
            && others.clone().all(|other| indices[other] <= shape[other] || indices.varies(other)),
        "indices of shape {indices:?} do not suit the shape {shape}"
    );
    let (longer, reach): (Vec<_>, Vec<_>) = others.partition(|&other| indices[other] > shape[other]);
    let data =
        longer.into_iter().try_fold(data, |data, other| b.with_len(data, other, indices.extent(other)))?;
    let reach =
        reach.into_iter().fold(b.shape_of(data)?, |part, other| part.with(other, indices.extent(other)));
    b.truncate(data, &reach, Vec::new())
}

fn multiples(b: &mut Builder<'_>, shape: Shape, step: Size) -> Result<TensorId, Error> {
    match step.fixed() {
        Some(step) => b.counting(shape, step as usize),
        None => b.counting(shape, 1).and_then(|numbers| b.with_size(Mul, numbers, step)),
    }
}

/// Indices into an axis of length `len` as `i64` multiples of `step`. Looking them up checks their range.
pub(super) fn resolved(
    b: &mut Builder<'_>,
    indices: TensorId,
    len: impl Into<Extent>,
    step: impl Into<Size>,
) -> Result<TensorId, Error> {
    let multiples = multiples(b, len.into().into(), step.into())?;
    b.apply(Gather { axis: 0 }, &[multiples, indices])
}

/// One gather from the batch's axes and the indexed ones, merged.
fn gather_slices(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    let (shape, index_shape) = (b.shape_of(data)?, b.shape_of(indices)?);
    let batch = sizes(&[node.int("batch_dims")?.unwrap_or(0)], "batch_dims")?[0];
    let (&depth, rows) = index_shape.split_last().ok_or_else(|| invalid!("the indices have no axis"))?;
    require!(
        depth > 0 && batch <= rows.len() && batch + depth <= shape.len() && rows[..batch] == shape[..batch],
        "indices of shape {index_shape} with {batch} batch axes do not suit the shape {shape}"
    );
    let (indexed, rows) = (batch + depth, index_shape.select(0..rows.len()));
    let count_from = |axis: usize| shape.select(axis..indexed).flattened();
    let mut position = indices;
    if indexed > 1 {
        position = multiples(
            b,
            rows.select(0..batch).then(vec![1; index_shape.len() - batch]),
            count_from(batch).size,
        )?;
        for axis in batch..indexed {
            let column = b.slice(indices, rows.len(), axis - batch..axis - batch + 1)?;
            let offset = resolved(b, column, shape.extent(axis), count_from(axis + 1).size)?;
            position = if axis == 0 { offset } else { b.apply(Add, &[position, offset])? };
        }
    }
    let inputs = [
        b.reshape(data, Shape::from(count_from(0)).then(shape.select(indexed..shape.len())))?,
        b.reshape(position, rows)?,
    ];
    b.apply(Gather { axis: 0 }, &inputs)
}

fn one_hot(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let shape = b.shape_of(node.input(0)?)?;
    let axis = axis(node.int("axis")?.unwrap_or(-1), shape.len() + 1)?;
    let depth = known_len(b, node, 1, "depth")?;
    let classes = b.counting(along(shape.len() + 1, axis, depth), 1)?;
    let indices = b.apply(View::unsqueeze(&shape, &[axis])?, &[node.input(0)?])?;
    let mut indices = b.convert(indices, DType::I64)?;
    if node.version() >= 11 {
        let (negative, wrapped) =
            (b.with_scalar(Less, indices, 0.0)?, b.with_scalar(Add, indices, depth as f64)?);
        indices = b.apply(Select, &[negative, wrapped, indices])?;
    }
    let values = b.shaped(node.input(2)?, "values", &[2])?;
    let inputs = [b.apply(Equal, &[indices, classes])?, b.slice(values, 0, 1..2)?, b.slice(values, 0, 0..1)?];
    b.apply(Select, &inputs)
}

fn reverse_sequence(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, given) =
        (node.input(0)?, (node.int("time_axis")?.unwrap_or(0), node.int("batch_axis")?.unwrap_or(1)));
    let shape = b.shape_of(x)?;
    require!(
        shape.len() >= 2 && [(0, 1), (1, 0)].contains(&given),
        "time and the batch must be the first two axes of {shape}"
    );
    let (time, batch) = (given.0 as usize, given.1 as usize);
    b.lens::<1>(node.input(1)?, "sequence_lens")?;
    let lens = b
        .with_len(node.input(1)?, 0, shape.extent(batch))
        .and_then(|lens| b.reshape(lens, along(2, batch, shape.extent(batch))))?;
    let (steps, last) = (b.counting(along(2, time, shape.extent(time)), 1)?, b.with_scalar(Sub, lens, 1.0)?);
    let (inside, mirrored) = (b.apply(Less, &[steps, lens])?, b.apply(Sub, &[last, steps])?);
    let mut sources = b.apply(Select, &[inside, mirrored, steps])?;
    // As whole rows of the first two axes, merged.
    let step = |axis: usize| if axis == 0 { shape.size(1) } else { 1i64.into() };
    sources = resolved(b, sources, shape.extent(time), step(time))?;
    let examples = multiples(b, along(2, batch, shape.extent(batch)), step(batch))?;
    let rows = Shape::from(shape.select(0..2).flattened()).then(shape.select(2..shape.len()));
    let inputs = [b.reshape(x, rows)?, b.apply(Add, &[sources, examples])?];
    b.apply(Gather { axis: 0 }, &inputs)
}

fn triangle(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let ty = b.ty(x)?;
    let (_, rows, columns) = matrices(&ty)?;
    let [down, across] = [2, 1].map(|from_end| ty.shape.select([ty.shape.len() - from_end]));
    let (mut diagonal, column) = (b.counting(down.then([1]), 1)?, b.counting(across, 1)?);
    if let Some(shift) = node.optional_input(1) {
        let shift = b.reshape(shift, []).map_err(|_| invalid!("\"k\" is not a scalar"))?;
        let shift = b.clamp(shift, -(rows as f64), columns as f64)?;
        diagonal = b.apply(Add, &[diagonal, shift])?;
    }
    let sides = if node.flag("upper", true)? { [diagonal, column] } else { [column, diagonal] };
    let kept = b.apply(LessOrEqual, &sides)?;
    b.only_where(kept, x, 0.0)
}
