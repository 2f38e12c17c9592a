//! Operators that place or pick elements.

use ir_core::{AxisSlice, Data, TensorId, TensorType};
use ops::{Builder, Concat, Error, Gather, Pad, View};

use crate::node::{Activation, Built, Node, axis, permuted, rescaled};
use crate::table::invalid;

fn count(given: i64) -> Result<usize, Error> {
    u32::try_from(given)
        .map(|own| own as usize)
        .map_err(|_| invalid(format!("{given} is no length or index")))
}

pub(super) fn from_shape(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (shape, result) = (&node.input(0)?.ty.shape, node.result());
    if node.name == "SHAPE" {
        let lens = Data::from_scalars(
            TensorType::new(result.ty.dtype, [shape.len()]),
            shape.iter().map(|&len| (len as i64).into()),
        )?;
        return Ok(b.constant(lens));
    }
    let zero = b.constant(Data::from_scalars(
        TensorType::new(result.ty.dtype, []),
        [i64::from(result.zero()).into()],
    )?);
    b.expand(zero, shape)
}

pub(super) fn slice(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, starts, lens) = (node.input(0)?, node.known(b, 1)?, node.known(b, 2)?);
    let along = |((&start, &len), &whole): ((&i64, &i64), &usize)| {
        Ok(count(start)?..if len == -1 { whole } else { count(start)? + count(len)? })
    };
    let ranges =
        starts.iter().zip(&lens).zip(x.ty.shape.iter()).map(along).collect::<Result<Vec<_>, Error>>()?;
    b.apply(View::window(&ranges), &[x.id])
}

pub(super) fn strided_slice(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (x, starts, ends, steps) = (node.input(0)?, node.known(b, 1)?, node.known(b, 2)?, node.known(b, 3)?);
    let masks = (0..5).map(|field| node.options.get::<i32>(field)).collect::<Result<Vec<_>, _>>()?;
    let (is_set, ends_are_lengths) =
        (|mask: usize, at: usize| at < 32 && masks[mask] >> at & 1 == 1, node.options.get::<bool>(5)?);
    let (mut next, mut cuts) = (0, Vec::new());
    for (at, ((&start, &end), &step)) in starts.iter().zip(&ends).zip(&steps).enumerate() {
        if is_set(2, at) {
            // An ellipsis takes the axes that the later entries leave.
            next =
                x.ty.shape
                    .len()
                    .saturating_sub((at + 1..starts.len()).filter(|&later| !is_set(3, later)).count());
        }
        if is_set(2, at) || is_set(3, at) {
            continue;
        }
        let (len, step) = (
            x.ty.shape[axis(next as i64, x.ty.shape.len())?] as i64,
            step.clamp(i32::MIN.into(), i32::MAX.into()),
        );
        let [first, last] = if step > 0 { [0, len] } else { [len - 1, -1] };
        let place = |index: i64| {
            (if index < 0 { index + len } else { index }).clamp(first.min(last), first.max(last))
        };
        let start = if is_set(0, at) { first } else { place(start) };
        let end = if is_set(1, at) {
            last
        } else {
            place(if ends_are_lengths { end.saturating_add(start) } else { end })
        };
        let taken = if is_set(4, at) {
            1
        } else {
            (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs().max(1) as usize)
        };
        cuts.push((next, AxisSlice { start: start.max(0) as usize, step: step as isize, len: taken }));
        next += 1;
    }
    b.apply(View::slice(&x.ty.shape, cuts)?, &[x.id])
}

pub(super) fn pad(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let x = node.input(0)?;
    let margins = node
        .known(b, 1)?
        .as_chunks()
        .0
        .iter()
        .map(|&[before, after]| Ok((count(before)?, count(after)?)))
        .collect::<Result<_, Error>>()?;
    let value = match node.optional(2) {
        Some(given) => b.reshape(given.id, []),
        None => b.scalar_like(i64::from(node.result().zero()), x.id),
    }?;
    b.apply(Pad { margins }, &[x.id, value])
}

pub(super) fn concatenate(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (result, is_pack) = (node.result(), node.name == "PACK");
    let axis = axis(node.options.get::<i32>(is_pack.into())?.into(), result.ty.shape.len())?;
    let (activation, mut parts) = (if is_pack { Activation::NONE } else { node.activation(1)? }, Vec::new());
    for input in node.all_inputs()? {
        let part = rescaled(b, input, result, activation)?;
        parts.push(if is_pack {
            b.apply(View::unsqueeze(&input.ty.shape, &[axis])?, &[part])?
        } else {
            part
        });
    }
    b.apply(Concat { axis }, &parts)
}

/// The parts' lengths are those that their shapes have.
pub(super) fn split(b: &mut Builder<'_>, node: &Node<'_>) -> Result<Vec<TensorId>, Error> {
    let (x, given) = match &*node.name {
        "SPLIT" => (node.input(1)?, node.known(b, 0)?),
        "SPLIT_V" => (node.input(0)?, node.known(b, 2)?),
        _ => (node.input(0)?, vec![node.options.get::<i32>(1)?.into()]),
    };
    let axis = axis(*given.first().ok_or_else(|| invalid("it has no axis"))?, x.ty.shape.len())?;
    let lens = Vec::from_iter(
        node.outputs
            .iter()
            .map(|own| own.ty.shape.get(axis).copied().filter(|_| node.name != "UNPACK").unwrap_or(1)),
    );
    View::split(&x.ty.shape, axis, &lens)?.into_iter().map(|view| b.apply(view, &[x.id])).collect()
}

pub(super) fn transpose(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let x = node.input(0)?;
    node.axes(b, 1, x).and_then(|axes| permuted(b, x.id, axes))
}

pub(super) fn gather(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (table, indices) = if node.name == "GATHER" {
        (node.input(0)?, node.input(1)?)
    } else {
        (node.input(1)?, node.input(0)?)
    };
    let (axis, batch_axes) =
        (axis(node.options.get::<i32>(0)?.into(), table.ty.shape.len())?, node.options.get::<i32>(1)?);
    let batch_axes =
        count(i64::from(batch_axes) + if batch_axes < 0 { indices.ty.shape.len() as i64 } else { 0 })?;
    if batch_axes > axis || indices.ty.shape.get(..batch_axes) != table.ty.shape.get(..batch_axes) {
        return Err(invalid("its batch axes do not suit its inputs"));
    }
    let (batches, source) = (
        table.ty.shape[..batch_axes].iter().product(),
        if node.result().ty.dtype.is_float() { table.real(b)? } else { table.id },
    );
    if batches > 1024 {
        return Err(Error::Unsupported("a gather from over 1024 batches".into()));
    }
    let mut flat = |x: TensorId, shape: &[usize]| b.reshape(x, [&[batches], &shape[batch_axes..]].concat());
    let (source, places, mut parts) =
        (flat(source, &table.ty.shape)?, flat(indices.id, &indices.ty.shape)?, Vec::new());
    for batch in 0..batches {
        let inputs = [b.slice(source, 0, batch..batch + 1)?, b.slice(places, 0, batch..batch + 1)?];
        parts.push(b.apply(Gather { axis: axis + 1 - batch_axes }, &inputs)?);
    }
    b.apply(Concat { axis: 0 }, &parts).and_then(|all| b.reshape(all, &node.result().ty.shape))
}

pub(super) fn blocks(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let ((x, [batch, height, width, channels]), block) = (node.shaped(0)?, node.count(0, 0)?);
    let parted = match node.name == "SPACE_TO_DEPTH" {
        true => [batch, height / block, block, width / block, block, channels],
        false => [batch, height, width, block, block, channels / block / block],
    };
    let moved = b.reshape(x.id, parted).and_then(|parted| permuted(b, parted, [0, 1, 3, 2, 4, 5]))?;
    b.reshape(moved, &node.result().ty.shape)
}
