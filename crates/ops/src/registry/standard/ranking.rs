//! Ops that find the largest or smallest elements.

use ir_core::{Condition, Size, TensorId};
use reference::Function::{Equal, Neg, Sub};
use reference::{GatherElements, TopK, View};

use super::norms::over_trailing_axes;
use crate::registry::arguments::{count, known_len, node_axis};
use crate::registry::steps::along;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("ArgMax", 1, |b, node| index_of_extreme(b, node, true));
    registry.define("ArgMin", 1, |b, node| index_of_extreme(b, node, false));
    registry.register(OpName::new("", "TopK", 1), top);
    registry.define("Hardmax", 1, |b, node| {
        let axis = node_axis(b, node, 1)?;
        over_trailing_axes(b, node.input(0)?, axis, |b, lines| hardmax(b, lines, axis))
    });
    registry.define("Hardmax", 13, |b, node| hardmax(b, node.input(0)?, node_axis(b, node, -1)?));
}

fn top(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    node.attribute("sorted"); // They are sorted either way.
    let (x, axis) = (node.input(0)?, node_axis(b, node, -1)?);
    let len = b.shape_of(x)?.extent(axis);
    let count = match (node.version() >= 10).then(|| known_len(b, node, 1, "K")) {
        None => count(node, "k", None)?.into(),
        Some(Err(unknown)) if node.is_left_to_run(&unknown) => {
            b.element(node.input(1)?, 0).and_then(|k| b.length(k, Some(len.bound), "its input \"K\""))?
        }
        Some(known) => Size::from(known?),
    };
    let most = if count.fixed().is_some() { count.bound() } else { count.bound().min(len.bound) };
    let best = b.apply(TopK { axis, count: most, largest: node.flag("largest", true)? }, &[x])?;
    let wanted = b.shape_of(best)?.with(axis, count.window(0, most));
    let indices = b.truncate(best, &wanted, vec![Condition::AtMost(count, len.size)])?;
    Ok(vec![b.apply(GatherElements { axis }, &[x, indices])?, indices])
}

/// The first, or last, index of the extreme. NaN is the extreme either way.
fn index_of_extreme(b: &mut Builder<'_>, node: &Request, mut largest: bool) -> Result<TensorId, Error> {
    let (mut x, axis, last) =
        (node.input(0)?, node_axis(b, node, 0)?, node.flag("select_last_index", false)?);
    let ty = b.ty(x)?;
    if !largest && ty.dtype.is_float() {
        (x, largest) = (b.apply(Neg, &[x])?, true);
    }
    let x = if last { b.reversed(x, axis)? } else { x };
    let mut index = b
        .apply(TopK { axis, count: 1, largest }, &[x])
        .and_then(|index| b.with_len(index, axis, 1.into()))?;
    if last {
        let end = b.size_value(ty.shape.size(axis) + -1)?;
        index = b.apply(Sub, &[end, index])?;
    }
    let dropped = if node.flag("keepdims", true)? { &[][..] } else { &[axis] };
    b.apply(View::squeeze(&b.shape_of(index)?, dropped)?, &[index])
}

fn hardmax(b: &mut Builder<'_>, x: TensorId, axis: usize) -> Result<TensorId, Error> {
    let ty = b.ty(x)?;
    if ty.shape.contains(&0) {
        return Ok(x);
    }
    let found = b.apply(TopK { axis, count: 1, largest: true }, &[x])?;
    let indices = b.counting(along(ty.shape.len(), axis, ty.shape.extent(axis)), 1)?;
    let is_found = b.apply(Equal, &[indices, found])?;
    b.convert(is_found, ty.dtype)
}
