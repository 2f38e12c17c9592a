//! Ops that move elements without changing them.

use ir_core::{Condition, Extent, Permutation, Shape, Size, TensorId};
use reference::shapes::broadcast;
use reference::{Concat, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{
    axes, axis, given_shape, moved_lengths, moved_list, required, sizes, unsupported_value,
};
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Reshape", 5, reshape);
    registry.define("Flatten", 1, |b, node| {
        let (shape, given) = (b.ty(node.input(0)?)?.shape, node.int("axis")?.unwrap_or(1));
        let cut = if given == shape.len() as i64 { shape.len() } else { axis(given, shape.len())? };
        b.reshape(
            node.input(0)?,
            [0..cut, cut..shape.len()]
                .map(|axes| shape.select(axes).flattened())
                .into_iter()
                .collect::<Shape>(),
        )
    });
    registry.define("Squeeze", 1, |b, node| {
        let shape = b.ty(node.input(0)?)?.shape;
        let mut x = node.input(0)?;
        let axes = match moved_list(b, node, "axes", 13, 1)? {
            Some(listed) => axes(&listed, shape.len())?,
            None => {
                // A run in which another axis has length 1 would have fewer axes.
                let (ones, others): (Vec<_>, Vec<_>) =
                    (0..shape.len()).partition(|&axis| shape.size(axis).fixed() == Some(1));
                x = b.requiring(
                    x,
                    others.into_iter().map(|axis| ir_core::Condition::Unequal(shape.size(axis), 1i64.into())),
                )?;
                ones
            }
        };
        let x = axes
            .iter()
            .filter(|&&axis| shape.varies(axis))
            .try_fold(x, |x, &axis| b.with_len(x, axis, 1.into()))?;
        b.apply(View::squeeze(&b.shape_of(x)?, &axes)?, &[x])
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
    registry.define("Expand", 8, expand);
    registry.register(OpName::new("", "Split", 2), split);
    registry.define("Concat", 4, |b, node| {
        let axis = axis(required(node.int("axis")?, "axis")?, b.ty(node.input(0)?)?.shape.len())?;
        b.apply(Concat { axis }, &node.inputs()?)
    });
    registry.define("Tile", 6, |b, node| {
        let repeats = given_shape(b, node, 1, "repeats")?;
        let shape = b.shape_of(node.input(0)?)?;
        require!(repeats.len() == shape.len(), "it has {} repeats for the shape {shape}", repeats.len());
        b.repeated(node.input(0)?, &repeats.extents().map(|times| (times.size, 1)).collect::<Vec<_>>())
    });
    registry.define("DepthToSpace", 1, depth_to_space);
    registry.define("SpaceToDepth", 1, space_to_depth);
}

fn expand(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (mut x, target) = (node.input(0)?, given_shape(b, node, 1, "shape")?);
    let own = b.shape_of(x)?;
    if !own.is_ranged() && !target.is_ranged() {
        return b.expand(x, broadcast(&own, &target)?);
    }
    let added = target.len().saturating_sub(own.len());
    let mut shape = Shape::from(vec![1; own.len().saturating_sub(target.len())]).then(target);
    for (axis, extent) in own.extents().enumerate().filter(|(_, extent)| *extent != 1.into()) {
        let wanted = shape.size(added + axis);
        if wanted.variables().iter().any(|variable| variable.is_measured) {
            // It may be one, which keeps the length. The copy makes `x` wait until that can be checked.
            let misfit = (wanted.clone() + -1) * (wanted - extent.size.clone());
            let zero = b
                .size_value(misfit.clone())
                .and_then(|value| b.requiring(value, [Condition::Equal(misfit, 0i64.into())]))?;
            let places = b
                .counting(extent.clone(), 1)
                .and_then(|places| b.apply(reference::Function::Add, &[places, zero]))?;
            x = b.apply(reference::Gather { axis }, &[x, places])?;
        } else if shape.extent(added + axis) != 1.into() {
            x = b.requiring(x, [Condition::Equal(extent.size.clone(), wanted)])?;
        }
        shape = shape.with(added + axis, extent);
    }
    b.expand(x, shape)
}

/// `x` in a shape that has as many elements in the runs that succeed, though perhaps under other names.
fn reshape_if_equal(b: &mut Builder<'_>, x: TensorId, shape: &Shape) -> Result<TensorId, Error> {
    let own = b.shape_of(x)?;
    if own.total() == shape.total() {
        return b.reshape(x, shape);
    }
    // Only the axes that differ are merged, which mostly needs no copy.
    let first = own.extents().zip(shape.extents()).take_while(|(a, b)| a == b).count();
    let last = own
        .extents()
        .skip(first)
        .rev()
        .zip(shape.extents().skip(first).rev())
        .take_while(|(a, b)| a == b)
        .count();
    let [given, wanted] = [&own, shape].map(|shape| shape.select(first..shape.len() - last).flattened());
    let flat =
        b.reshape(x, own.select(0..first).then(given.clone()).then(own.select(own.len() - last..own.len())))?;
    let fitting = Extent {
        bound: if wanted.size.bound() > given.bound { wanted.bound } else { wanted.bound.min(given.bound) },
        ..wanted
    };
    b.with_len(flat, first, fitting).and_then(|flat| b.reshape(flat, shape))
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
    let ([_, channels, height, width], (side, adjacent)) = (b.lens(node.input(0)?, "input")?, blocks(node)?);
    let shape = b.shape_of(node.input(0)?)?;
    let [down, across] = [2, 3].map(|axis| Extent::from(shape.size(axis).div_floor(side as i64)));
    require!(
        [2, 3].iter().all(|&axis| shape.varies(axis) || shape[axis].is_multiple_of(side)),
        "{height} by {width} does not fall into blocks of {side} by {side}"
    );
    let whole =
        |x, (axis, blocks): (usize, &Extent)| b.with_len(x, axis, (blocks.size.clone() * side as i64).into());
    let x = [(2, &down), (3, &across)].into_iter().try_fold(node.input(0)?, whole)?;
    let parted =
        b.reshape(x, shape.select(0..2).then(down.clone()).then([side]).then(across.clone()).then([side]))?;
    let moved = b.permute(parted, if adjacent { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] })?;
    b.reshape(moved, shape.select([0]).then([channels * side * side]).then(down).then(across))
}

fn reshape(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, target) = (node.input(0)?, required(node.lengths(b, 1, "shape")?, "shape")?);
    let (input, zero_copies) = (b.ty(x)?, !node.flag("allowzero", false)?);
    let unfit = || invalid!("{input} cannot be reshaped to {target:?}");
    let lens = target.iter().enumerate().map(|(axis, len)| match len.fixed() {
        Some(-1) => Some(1.into()),
        Some(0) if zero_copies => (axis < input.shape.len()).then(|| input.shape.extent(axis)),
        // The input's own room is kept, so that the reshape can be a view.
        _ => input
            .shape
            .extents()
            .find(|own| own.size == *len && len.fixed().is_none())
            .or((len.high() >= 0).then(|| len.clamped(0, i64::MAX).into())),
    });
    let mut shape = lens.collect::<Option<Shape>>().ok_or_else(unfit)?;
    let mut open = (0..target.len()).filter(|&axis| target[axis].fixed() == Some(-1));
    if let Some(axis) = open.next() {
        let (all, others) = (input.shape.total(), shape.total());
        let len = match (all.div_exact(&others), others.fixed()) {
            (Some(len), _) => len,
            (None, Some(others @ 1..)) => all.div_floor(others),
            (None, Some(_)) => return Err(unfit()),
            (None, None) => {
                let sides = [b.size_value(all)?, b.size_value(others.clamped(1, i64::MAX))?];
                let quotient = b.apply(reference::Function::Div, &sides)?;
                b.length(quotient, None, "its open length")?
            }
        };
        let room =
            input.shape.element_count().checked_div(shape.element_count()).filter(|_| len.fixed().is_none());
        shape = shape.with(axis, Extent { bound: room.unwrap_or(0).max(len.bound()), size: len });
    }
    if open.next().is_some() || Condition::Equal(shape.total(), input.shape.total()).decided() == Some(false)
    {
        return Err(unfit());
    }
    reshape_if_equal(b, x, &shape)
}

fn split(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let x = node.input(0)?;
    let shape = b.ty(x)?.shape;
    let axis = axis(node.int("axis")?.unwrap_or(0), shape.len())?;
    let (len, count) = (shape.size(axis), node.outputs());
    require!(
        count > 0 && node.int("num_outputs")?.is_none_or(|stated| stated == count as i64),
        "\"num_outputs\" is not its number of outputs"
    );
    let lens = match moved_lengths(b, node, "split", 13, 1)? {
        Some(listed) => listed,
        None => {
            require!(
                node.version() >= 18 || len.fixed().is_none_or(|len| len % count as i64 == 0),
                "{len} does not split into {count} equal parts"
            );
            let each = len.div_ceil(count as i64);
            let rest = (len.clone() - each.clone() * (count as i64 - 1)).clamped(0, i64::MAX);
            let part = |part: usize| {
                if part + 1 == count {
                    rest.clone()
                } else {
                    (len.clone() - each.clone() * part as i64).clamped(0, i64::MAX).least(&each)
                }
            };
            (0..count).map(part).collect()
        }
    };
    require!(lens.len() == count, "it has {count} outputs for the parts {lens:?}");
    if let Some(lens) =
        lens.iter().map(Size::fixed).collect::<Option<Vec<_>>>().filter(|_| !shape.varies(axis))
    {
        return View::split(&shape, axis, &sizes(&lens, "split")?)?
            .into_iter()
            .map(|part| b.apply(part, &[x]))
            .collect();
    }
    let mut end = Size::default();
    let part = |len: Size| {
        let start = b.size_value(end.clone())?;
        end = end.clone() + len.clone();
        b.run_of(x, axis, (start, 1), len.clamped(0, i64::MAX).into())
    };
    lens.into_iter().map(part).collect()
}
