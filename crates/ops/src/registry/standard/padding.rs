//! Padding and cropping.

use ir_core::TensorId;
use reference::{Concat, Pad, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{listed_axes, moved_list, required, sizes, unsupported_value};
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
        let mut pads = vec![[0; 2]; shape.len()];
        for (axis, len) in axes.into_iter().zip(lens) {
            let added = len as i64 - shape[axis] as i64;
            pads[axis] = [added / 2, added - added / 2];
        }
        let zero = b.scalar_like(0.0, x)?;
        with_constant(b, x, &pads, zero)
    });
}

fn pad(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let rank = b.shape_of(x)?.len();
    let listed = required(moved_list(b, node, "pads", 11, 1)?, "pads")?;
    let axes = listed_axes(node.known_ints(b, 3, "axes")?, rank)?;
    require!(listed.len() == 2 * axes.len(), "it has {} pads for {} axes", listed.len(), axes.len());
    let mut pads = vec![[0; 2]; rank];
    for (index, &axis) in axes.iter().enumerate() {
        pads[axis] = [listed[index], listed[axes.len() + index]];
    }
    let value = match node.optional_input(2) {
        Some(value) => b.reshape(value, []).map_err(|_| invalid!("\"constant_value\" is not a scalar"))?,
        None => b.scalar_like(if node.version() < 11 { node.float("value", 0.0)? } else { 0.0 }, x)?,
    };
    let source: fn(i64, i64) -> i64 = match node.text("mode", "constant")? {
        "constant" => return with_constant(b, x, &pads, value),
        "edge" => |index, len| index.clamp(0, len - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |index, len| len - 1 - (index.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs(),
        other => return Err(unsupported_value("mode", other)),
    };
    let mut x = cropped(b, x, &pads)?;
    for (axis, [before, after]) in pads.into_iter().enumerate().filter(|(_, pads)| pads[0].max(pads[1]) > 0) {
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

/// A negative pad crops, and may crop into the padding at the other end.
fn with_constant(
    b: &mut Builder<'_>,
    x: TensorId,
    pads: &[[i64; 2]],
    value: TensorId,
) -> Result<TensorId, Error> {
    let margins = pads.iter().map(|pads| pads.map(|pad| pad.max(0) as usize).into()).collect();
    let padded = b.apply(Pad { margins }, &[x, value])?;
    cropped(b, padded, pads)
}

/// `x` less what the negative pads take off.
fn cropped(b: &mut Builder<'_>, x: TensorId, pads: &[[i64; 2]]) -> Result<TensorId, Error> {
    let shape = b.shape_of(x)?;
    let cuts = pads.iter().enumerate().map(|(axis, pads)| {
        let [before, after] = pads.map(|pad| pad.min(0).unsigned_abs() as usize);
        let end = shape[axis].checked_sub(after).filter(|&end| end >= before);
        Ok((
            axis,
            (before..end.ok_or_else(|| invalid!("the pads {pads:?} remove more than axis {axis} has"))?)
                .into(),
        ))
    });
    b.apply(View::slice(&shape, cuts.collect::<Result<Vec<_>, Error>>()?)?, &[x])
}
