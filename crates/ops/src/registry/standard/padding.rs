//! Padding and cropping.

use ir_core::{Extent, Size, TensorId};
use reference::Function::{Abs, Max, Min, Mod, Sub};
use reference::{Concat, Gather};

use crate::error::{invalid, require};
use crate::registry::arguments::{listed_axes, moved_lengths, required, sizes, unsupported_value};
use crate::registry::steps::check_table;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Pad", 2, pad);
    registry.define("CenterCropPad", 18, |b, node| {
        let x = node.input(0)?;
        let shape = b.shape_of(x)?;
        let axes = listed_axes(node.ints("axes")?, shape.len())?;
        let lens = sizes(&required(node.known_ints(b, 1, "shape")?, "shape")?, "shape")?;
        require!(lens.len() == axes.len(), "it has {} lengths for {} axes", lens.len(), axes.len());
        let mut pads = vec![<[Size; 2]>::default(); shape.len()];
        for (axis, len) in axes.into_iter().zip(lens) {
            let added = Size::from(len) - shape.size(axis);
            // Half of it, rounded towards zero.
            let before = added.clamped(0, i64::MAX).div_floor(2) + added.clamped(i64::MIN, 0).div_ceil(2);
            pads[axis] = [before.clone(), added - before];
        }
        let zero = b.scalar_like(0.0, x)?;
        with_constant(b, x, &pads, zero)
    });
}

fn pad(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let rank = b.shape_of(x)?.len();
    let listed = required(moved_lengths(b, node, "pads", 11, 1)?, "pads")?;
    let axes = listed_axes(node.known_ints(b, 3, "axes")?, rank)?;
    require!(listed.len() == 2 * axes.len(), "it has {} pads for {} axes", listed.len(), axes.len());
    let mut pads = vec![<[Size; 2]>::default(); rank];
    for (index, &axis) in axes.iter().enumerate() {
        pads[axis] = [index, axes.len() + index].map(|at| listed[at].clone());
    }
    let value = match node.optional_input(2) {
        Some(value) => b.reshape(value, []).map_err(|_| invalid!("\"constant_value\" is not a scalar"))?,
        None => b.scalar_like(if node.version() < 11 { node.float("value", 0.0)? } else { 0.0 }, x)?,
    };
    let mode = node.text("mode", "constant")?;
    let source: fn(i64, i64) -> i64 = match mode {
        "constant" => return with_constant(b, x, &pads, value),
        "edge" => |index, len| index.clamp(0, len - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |index, len| len - 1 - (index.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs(),
        other => return Err(unsupported_value("mode", other)),
    };
    let mut x = cropped(b, x, &pads)?;
    for (axis, sides) in
        pads.into_iter().enumerate().filter(|(_, sides)| sides.iter().any(|side| side.high() > 0))
    {
        let (Some(before), Some(after), false) =
            (sides[0].fixed(), sides[1].fixed(), b.shape_of(x)?.varies(axis))
        else {
            x = gathered(b, x, axis, sides.map(|side| side.clamped(0, i64::MAX)), mode)?;
            continue;
        };
        let len = b.shape_of(x)?[axis] as i64;
        require!(len > 0, "axis {axis} has no element to pad with");
        check_table(before.max(after) as usize)?;
        let mut margin = |indices: std::ops::Range<i64>| {
            let sources: Vec<_> = indices.map(|index| source(index, len) as usize).collect();
            (!sources.is_empty()).then(|| b.take(x, axis, &sources)).transpose()
        };
        let parts = [margin(-before.max(0)..0)?, Some(x), margin(len..len + after.max(0))?];
        x = b.apply(Concat { axis }, &parts.into_iter().flatten().collect::<Vec<_>>())?;
    }
    Ok(x)
}

/// Pads an axis with its own elements, where their places are worked out in each run.
fn gathered(
    b: &mut Builder<'_>,
    x: TensorId,
    axis: usize,
    [before, after]: [Size; 2],
    mode: &str,
) -> Result<TensorId, Error> {
    let (len, last) = (b.shape_of(x)?.size(axis), (b.shape_of(x)?.size(axis) + -1).clamped(0, i64::MAX));
    let places = b
        .counting(Extent::from(before.clone() + len.clone() + after), 1)
        .and_then(|all| b.with_size(Sub, all, before))?;
    let sources = match mode {
        "edge" => b.with_scalar(Max, places, 0.0).and_then(|places| b.with_size(Min, places, last))?,
        "wrap" => b.with_size(Mod, places, len.clamped(1, i64::MAX))?,
        _ => {
            let within = b.with_size(Mod, places, (last.clone() * 2).clamped(1, i64::MAX))?;
            let from_last = b.with_size(Sub, within, last.clone()).and_then(|own| b.apply(Abs, &[own]))?;
            b.size_value(last).and_then(|last| b.apply(Sub, &[last, from_last]))?
        }
    };
    b.apply(Gather { axis }, &[x, sources])
}

/// A negative pad crops, and may crop into the padding at the other end.
fn with_constant(
    b: &mut Builder<'_>,
    x: TensorId,
    pads: &[[Size; 2]],
    value: TensorId,
) -> Result<TensorId, Error> {
    let margins: Vec<_> =
        pads.iter().map(|sides| sides.each_ref().map(|side| side.clamped(0, i64::MAX))).collect();
    b.pad_by(x, &margins, value).and_then(|padded| cropped(b, padded, pads))
}

/// `x` less what the negative pads take off.
fn cropped(b: &mut Builder<'_>, x: TensorId, pads: &[[Size; 2]]) -> Result<TensorId, Error> {
    pads.iter().enumerate().filter(|(_, sides)| sides.iter().any(|side| side.low() < 0)).try_fold(
        x,
        |x, (axis, sides)| {
            let [before, after] = sides.each_ref().map(|side| -side.clamped(-i64::MAX, 0));
            let len = b.shape_of(x)?.size(axis) - before.clone() - after;
            require!(len.high() >= 0, "the pads {sides:?} remove more than axis {axis} has");
            b.size_value(before)
                .and_then(|start| b.run_of(x, axis, (start, 1), len.clamped(0, i64::MAX).into()))
        },
    )
}
