//! Reading the attributes and the constant inputs of a node.

use ir_core::{Extent, Scalar, Shape, Size};
use reference::shapes::check_distinct;

use crate::error::{invalid, require};
use crate::{Builder, Error, Request};

pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T, Error> {
    value.ok_or_else(|| invalid!("{name:?} is missing"))
}

/// An axis that may count from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize, Error> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(from_start)
        .ok()
        .filter(|&axis| axis < rank)
        .ok_or_else(|| invalid!("there is no axis {axis} among {rank}"))
}

pub(super) fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>, Error> {
    listed.iter().map(|&listed| axis(listed, rank)).collect()
}

/// The axis of the first input that the attribute `axis` names.
pub(super) fn node_axis(b: &Builder<'_>, node: &Request, default: i64) -> Result<usize, Error> {
    axis(node.int("axis")?.unwrap_or(default), b.shape_of(node.input(0)?)?.len())
}

/// Distinct axes: those that are listed, or else all.
pub(super) fn listed_axes(listed: Option<Vec<i64>>, rank: usize) -> Result<Vec<usize>, Error> {
    let axes = listed.map_or(Ok((0..rank).collect()), |listed| axes(&listed, rank))?;
    check_distinct(&axes, rank)?;
    Ok(axes)
}

/// The one number in an input that decides a shape.
pub(super) fn known_number(
    b: &Builder<'_>,
    node: &Request,
    index: usize,
    what: &str,
) -> Result<Scalar, Error> {
    let value = b.known(node.input(index)?, &format!("its input {what:?}"))?;
    let number = value.scalars().next().filter(|_| value.ty().shape.element_count() == 1);
    number.ok_or_else(|| invalid!("its input {what:?} is {}, not one number", value.ty()))
}

/// The one number in an input that is a length.
pub(super) fn known_len(b: &Builder<'_>, node: &Request, index: usize, what: &str) -> Result<usize, Error> {
    let len = known_number(b, node, index, what)?.to_int();
    usize::try_from(len).map_err(|_| invalid!("its input {what:?} is {len}, which is no length"))
}

/// An attribute that is a positive integer.
pub(super) fn count(node: &Request, name: &str, default: Option<i64>) -> Result<usize, Error> {
    let value = required(node.int(name)?.or(default), name)?;
    require!(value > 0, "{name:?} is {value}, but must be positive");
    Ok(value as usize)
}

/// The numbers in an optional input that decides a shape.
pub(super) fn known_numbers(
    b: &Builder<'_>,
    node: &Request,
    index: usize,
    what: &str,
) -> Result<Option<Vec<f64>>, Error> {
    let Some(input) = node.optional_input(index) else { return Ok(None) };
    let value = b.known(input, &format!("its input {what:?}"))?;
    require!(value.ty().shape.len() <= 1, "its input {what:?} is {}, not a list", value.ty());
    Ok(Some(value.scalars().map(Scalar::to_f64).collect()))
}

pub(super) fn sizes(values: &[i64], name: &str) -> Result<Vec<usize>, Error> {
    values
        .iter()
        .map(|&value| {
            usize::try_from(value).map_err(|_| invalid!("{name:?} may not be negative: {values:?}"))
        })
        .collect()
}

/// A list that was an attribute before version `since`, and has been input `index` from then on.
pub(super) fn moved_list(
    b: &Builder<'_>,
    node: &Request,
    name: &str,
    since: u32,
    index: usize,
) -> Result<Option<Vec<i64>>, Error> {
    if node.version() < since { node.ints(name) } else { node.known_ints(b, index, name) }
}

/// As [`moved_list`], for numbers that may vary from run to run.
pub(super) fn moved_lengths(
    b: &mut Builder<'_>,
    node: &Request,
    name: &str,
    since: u32,
    index: usize,
) -> Result<Option<Vec<Size>>, Error> {
    match node.version() < since {
        true => Ok(node.ints(name)?.map(|list| list.into_iter().map(Size::from).collect())),
        false => node.lengths(b, index, name),
    }
}

/// The shape that an input gives.
pub(super) fn given_shape(
    b: &mut Builder<'_>,
    node: &Request,
    index: usize,
    name: &str,
) -> Result<Shape, Error> {
    let lens = required(node.lengths(b, index, name)?, name)?;
    require!(lens.iter().all(|len| len.high() >= 0), "{name:?} may not be negative: {lens:?}");
    Ok(lens.iter().map(|len| Extent::from(len.clamped(0, i64::MAX))).collect())
}

pub(super) fn unsupported_value(name: &str, value: &str) -> Error {
    Error::Unsupported(format!("attribute {name:?} = {value:?}"))
}
