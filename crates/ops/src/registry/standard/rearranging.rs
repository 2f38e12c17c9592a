//! Ops that move elements without changing them.

use ir_core::{Permutation, Shape, TensorId};
use reference::shapes::broadcast;
use reference::{Concat, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{axes, axis, moved_list, required, sizes, unsupported_value};
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Reshape", 5, reshape);
    registry.define("Flatten", 1, |b, node| {
        let (shape, given) = (b.ty(node.input(0)?)?.shape, node.int("axis")?.unwrap_or(1));
        let cut = if given == shape.len() as i64 { shape.len() } else { axis(given, shape.len())? };
        b.reshape(node.input(0)?, [shape[..cut].iter().product(), shape[cut..].iter().product()])
    });
    registry.define("Squeeze", 1, |b, node| {
        let shape = b.ty(node.input(0)?)?.shape;
        let axes = match moved_list(b, node, "axes", 13, 1)? {
            Some(listed) => axes(&listed, shape.len())?,
            None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
        };
        b.apply(View::squeeze(&shape, &axes)?, &[node.input(0)?])
    });
    registry.define("Unsqueeze", 1, |b, node| {
        let (shape, listed) =
            (b.ty(node.input(0)?)?.shape, required(moved_list(b, node, "axes", 13, 1)?, "axes")?);
        b.apply(View::unsqueeze(&shape, &axes(&listed, shape.len() + listed.len())?)?, &[node.input(0)?])
    });
    registry.define("Transpose", 1, |b, node| {
        let permutation = match node.ints("perm")?.filter(|listed| !listed.is_empty()) {
            Some(listed) => Permutation::new(sizes(&listed, "perm")?)?,
            None => Permutation::reversal(b.ty(node.input(0)?)?.shape.len()),
        };
        b.apply(View::Transpose(permutation), &node.inputs()?)
    });
    registry.define("Expand", 8, |b, node| {
        let target = sizes(&required(node.known_ints(b, 1, "shape")?, "shape")?, "shape")?;
        b.expand(node.input(0)?, broadcast(&b.ty(node.input(0)?)?.shape, &target)?)
    });
    registry.register(OpName::new("", "Split", 2), split);
    registry.define("Concat", 4, |b, node| {
        let axis = axis(required(node.int("axis")?, "axis")?, b.ty(node.input(0)?)?.shape.len())?;
        b.apply(Concat { axis }, &node.inputs()?)
    });
    registry.define("Tile", 6, |b, node| {
        let repeats = sizes(&required(node.known_ints(b, 1, "repeats")?, "repeats")?, "repeats")?;
        let shape = b.shape_of(node.input(0)?)?;
        require!(repeats.len() == shape.len(), "it has {} repeats for the shape {shape}", repeats.len());
        b.repeated(node.input(0)?, &repeats.into_iter().map(|times| (times, 1)).collect::<Vec<_>>())
    });
    registry.define("DepthToSpace", 1, depth_to_space);
    registry.define("SpaceToDepth", 1, space_to_depth);
}

/// The side of a block, and whether a block's elements are neighbours among the channels.
fn blocks(node: &Request) -> Result<(usize, bool), Error> {
    let side = required(node.int("blocksize")?, "blocksize")?;
    require!((1..1 << 30).contains(&side), "\"blocksize\" is {side}");
    match node.text("mode", "DCR")? {
        "DCR" => Ok((side as usize, false)),
        "CRD" => Ok((side as usize, true)),
        other => Err(unsupported_value("mode", other)),
    }
}

fn depth_to_space(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let ([batch, depth, height, width], (side, adjacent)) = (b.lens(node.input(0)?, "input")?, blocks(node)?);
    require!(depth.is_multiple_of(side * side), "{depth} channels do not make blocks of {side} by {side}");
    let channels = depth / (side * side);
    let (parts, order) = if adjacent {
        ([channels, side, side], [0, 1, 4, 2, 5, 3])
    } else {
        ([side, side, channels], [0, 3, 4, 1, 5, 2])
    };
    let parted = b.reshape(node.input(0)?, [&[batch][..], &parts, &[height, width]].concat())?;
    let moved = b.permute(parted, order)?;
    b.reshape(moved, [batch, channels, height * side, width * side])
}

fn space_to_depth(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let ([batch, channels, height, width], (side, adjacent)) =
        (b.lens(node.input(0)?, "input")?, blocks(node)?);
    require!(
        height.is_multiple_of(side) && width.is_multiple_of(side),
        "{height} by {width} does not fall into blocks of {side} by {side}"
    );
    let parted = b.reshape(node.input(0)?, [batch, channels, height / side, side, width / side, side])?;
    let moved = b.permute(parted, if adjacent { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] })?;
    b.reshape(moved, [batch, channels * side * side, height / side, width / side])
}

fn reshape(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (input, target) = (b.ty(node.input(0)?)?, required(node.known_ints(b, 1, "shape")?, "shape")?);
    let unfit = || invalid!("{input} cannot be reshaped to {target:?}");
    let zero_copies = !node.flag("allowzero", false)?;
    let lens = target.iter().enumerate().map(|(axis, &len)| match len {
        -1 => Some(1),
        0 if zero_copies => input.shape.get(axis).copied(),
        _ => len.try_into().ok(),
    });
    let mut shape = lens.collect::<Option<Shape>>().ok_or_else(unfit)?;
    let mut open = (0..target.len()).filter(|&axis| target[axis] == -1);
    if let Some(axis) = open.next() {
        shape[axis] = input.shape.element_count().checked_div(shape.element_count()).ok_or_else(unfit)?;
    }
    if open.next().is_some() || shape.element_count() != input.shape.element_count() {
        return Err(unfit());
    }
    b.reshape(node.input(0)?, shape)
}

fn split(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let x = node.input(0)?;
    let shape = b.ty(x)?.shape;
    let axis = axis(node.int("axis")?.unwrap_or(0), shape.len())?;
    let (len, count) = (shape[axis], node.outputs());
    require!(
        count > 0 && node.int("num_outputs")?.is_none_or(|stated| stated == count as i64),
        "\"num_outputs\" is not its number of outputs"
    );
    let lens = match moved_list(b, node, "split", 13, 1)? {
        Some(listed) => sizes(&listed, "split")?,
        None => {
            require!(
                node.version() >= 18 || len.is_multiple_of(count),
                "{len} does not split into {count} equal parts"
            );
            let each = len.div_ceil(count);
            (0..count).map(|part| len.saturating_sub(part * each).min(each)).collect()
        }
    };
    require!(lens.len() == count, "it has {count} outputs for the parts {lens:?}");
    View::split(&shape, axis, &lens)?.into_iter().map(|part| b.apply(part, &[x])).collect()
}
