//! Ops that look elements up, or choose them, by index.

use ir_core::{DType, TensorId};
use reference::Function::{Add, Equal, Less, LessOrEqual, Select, Sub};
use reference::shapes::{joined, matrices};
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
    indices: &[usize],
    axis: usize,
) -> Result<TensorId, Error> {
    let shape = b.shape_of(data)?;
    let others = (0..shape.len()).filter(|&other| other != axis);
    require!(
        indices.len() == shape.len() && others.clone().all(|other| indices[other] <= shape[other]),
        "indices of shape {indices:?} do not suit the shape {shape}"
    );
    b.apply(View::slice(&shape, others.map(|other| (other, (0..indices[other]).into())))?, &[data])
}

/// Indices into an axis of length `len` as `i64` multiples of `step`. Looking them up checks their range.
pub(super) fn resolved(
    b: &mut Builder<'_>,
    indices: TensorId,
    len: usize,
    step: usize,
) -> Result<TensorId, Error> {
    let multiples = b.counting([len], step)?;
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
    let (indexed, slice) = shape.split_at(batch + depth);
    let count_from = |axis: usize| indexed[axis..].iter().product();
    let mut position = indices;
    if indexed.len() > 1 {
        position =
            b.counting(joined(&rows[..batch], &vec![1; index_shape.len() - batch]), count_from(batch))?;
        for axis in batch..indexed.len() {
            let column = b.slice(indices, rows.len(), axis - batch..axis - batch + 1)?;
            let offset = resolved(b, column, shape[axis], count_from(axis + 1))?;
            position = if axis == 0 { offset } else { b.apply(Add, &[position, offset])? };
        }
    }
    let inputs = [b.reshape(data, joined(&[count_from(0)], slice))?, b.reshape(position, rows)?];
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
    let lens = b.shaped(node.input(1)?, "sequence_lens", &[shape[batch]])?;
    let lens = b.reshape(lens, along(2, batch, shape[batch]))?;
    let (steps, last) = (b.counting(along(2, time, shape[time]), 1)?, b.with_scalar(Sub, lens, 1.0)?);
    let (inside, mirrored) = (b.apply(Less, &[steps, lens])?, b.apply(Sub, &[last, steps])?);
    let mut sources = b.apply(Select, &[inside, mirrored, steps])?;
    // As whole rows of the first two axes, merged.
    sources = resolved(b, sources, shape[time], if time == 0 { shape[1] } else { 1 })?;
    let examples = b.counting(along(2, batch, shape[batch]), if batch == 0 { shape[1] } else { 1 })?;
    let inputs =
        [b.reshape(x, joined(&[shape[0] * shape[1]], &shape[2..]))?, b.apply(Add, &[sources, examples])?];
    b.apply(Gather { axis: 0 }, &inputs)
}

fn triangle(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let ty = b.ty(x)?;
    let (_, rows, columns) = matrices(&ty)?;
    let (mut diagonal, column) = (b.counting([rows, 1], 1)?, b.counting([columns], 1)?);
    if let Some(shift) = node.optional_input(1) {
        let shift = b.reshape(shift, []).map_err(|_| invalid!("\"k\" is not a scalar"))?;
        let shift = b.clamp(shift, -(rows as f64), columns as f64)?;
        diagonal = b.apply(Add, &[diagonal, shift])?;
    }
    let sides = if node.flag("upper", true)? { [diagonal, column] } else { [column, diagonal] };
    let kept = b.apply(LessOrEqual, &sides)?;
    b.only_where(kept, x, 0.0)
}
