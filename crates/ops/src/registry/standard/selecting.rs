//! Ops whose output's length depends on values. Each has room for the most that it can give.

use ir_core::{DType, Extent, Shape, TensorId};
use reference::Function::{And, Div, Equal, IsNan, LessOrEqual, Not, Or, Rem, Sub};
use reference::{Concat, Cumulative, CumulativeKind, Gather, ReduceKind, Scatter, SortRows, Suppress};

use crate::registry::arguments::axis;
use crate::{Builder, Error, OpName, Registry, Request};

type Built = Result<TensorId, Error>;

pub(super) fn register(registry: &mut Registry) {
    registry.define("Compress", 9, |b, node| {
        let ((x, axis), [_]) = (with_axis(b, node)?, b.lens(node.input(1)?, "condition")?);
        b.true_places(node.input(1)?).and_then(|kept| b.apply(Gather { axis }, &[x, kept]))
    });
    registry.define("NonMaxSuppression", 10, suppress);
    registry.define("NonZero", 9, non_zero);
    registry.register(OpName::new("", "Unique", 11), unique);
}

/// The first input and the axis that is named, or else that input flattened.
fn with_axis(b: &mut Builder<'_>, node: &Request) -> Result<(TensorId, usize), Error> {
    let (x, shape) = (node.input(0)?, b.shape_of(node.input(0)?)?);
    match node.int("axis")? {
        Some(given) => Ok((x, axis(given, shape.len())?)),
        None => Ok((b.reshape(x, shape.flattened())?, 0)),
    }
}

fn non_zero(b: &mut Builder<'_>, node: &Request) -> Built {
    let (flags, shape) = (b.convert(node.input(0)?, DType::Bool)?, b.shape_of(node.input(0)?)?);
    let found = b.reshape(flags, shape.flattened()).and_then(|flags| b.true_places(flags))?;
    let row = b.reshape(found, Shape::from([1]).then(b.shape_of(found)?))?;
    let along = |axis: usize| {
        let [len, inner] = [shape.size(axis), shape.select(axis + 1..shape.len()).total()]
            .map(|own| own.clamped(1, i64::MAX));
        let index = b.with_size(Div, row, inner)?;
        if axis == 0 { Ok(index) } else { b.with_size(Rem, index, len) }
    };
    let rows = (0..shape.len()).map(along).collect::<Result<Vec<_>, _>>()?;
    if rows.is_empty() { b.slice(row, 0, 0..0) } else { b.apply(Concat { axis: 0 }, &rows) }
}

fn take(b: &mut Builder<'_>, list: TensorId, places: TensorId) -> Built {
    b.apply(Gather { axis: 0 }, &[list, places])
}

/// The list that has each of the values at its place.
fn placed(b: &mut Builder<'_>, values: TensorId, places: TensorId) -> Built {
    b.apply(Scatter::Elements { axis: 0, combine: None }, &[values, places, values])
}

/// Whether each row of a matrix is the first, or differs from the one before. NaN is like NaN.
fn starts_group(b: &mut Builder<'_>, rows: TensorId) -> Built {
    let places = b.counting(b.shape_of(rows)?.extent(0), 1)?;
    let before = b.with_scalar(Sub, places, 1.0).and_then(|places| take(b, rows, places))?;
    let nans = [b.apply(IsNan, &[rows])?, b.apply(IsNan, &[before])?];
    let alike = [b.apply(Equal, &[rows, before])?, b.apply(And, &nans)?];
    let repeats = b.apply(Or, &alike).and_then(|alike| b.reduce(ReduceKind::Min, alike, [1]))?;
    let differs = b.reshape(repeats, b.shape_of(places)?).and_then(|repeats| b.apply(Not, &[repeats]))?;
    b.with_scalar(Equal, places, 0.0).and_then(|is_first| b.apply(Or, &[is_first, differs]))
}

fn unique(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let (x, axis) = with_axis(b, node)?;
    let slices = b.move_axis(x, axis, 0)?;
    let shape = b.shape_of(slices)?;
    let rows = b.reshape(slices, shape.select([0]).then(shape.select(1..shape.len()).flattened()))?;
    let order = b.apply(SortRows, &[rows])?;
    let is_start = take(b, rows, order).and_then(|sorted| starts_group(b, sorted))?;
    let (starts, ones) = (b.true_places(is_start)?, b.convert(is_start, DType::I64)?);
    let numbers = b
        .apply(Cumulative { kind: CumulativeKind::Sum, axis: 0 }, &[ones])
        .and_then(|own| b.with_scalar(Sub, own, 1.0))?;
    let (mut firsts, mut inverse, groups) =
        (take(b, order, starts)?, placed(b, numbers, order)?, b.shape_of(starts)?);
    let tally = [b.filled(DType::I64, &groups, 0.0)?, numbers, b.filled(DType::I64, shape.extent(0), 1.0)?];
    let mut counts =
        b.apply(Scatter::Elements { axis: 0, combine: Some(reference::Function::Add) }, &tally)?;
    if !node.flag("sorted", true)? {
        let by_first = b.reshape(firsts, groups.then([1])).and_then(|column| b.apply(SortRows, &[column]))?;
        let ranks = b.counting(groups, 1).and_then(|numbers| placed(b, numbers, by_first))?;
        (firsts, inverse, counts) =
            (take(b, firsts, by_first)?, take(b, ranks, inverse)?, take(b, counts, by_first)?);
    }
    Ok(vec![b.apply(Gather { axis }, &[x, firsts])?, firsts, inverse, counts])
}

fn suppress(b: &mut Builder<'_>, node: &Request) -> Built {
    let [_, _, count] = b.lens(node.input(1)?, "scores")?;
    let mut setting = |input: usize, default: f64| match node.optional_input(input) {
        Some(given) => b.reshape(given, []),
        None => b.filled(DType::F32, [], default),
    };
    let inputs =
        [node.input(0)?, node.input(1)?, setting(2, 0.0)?, setting(3, 0.0)?, setting(4, f64::NEG_INFINITY)?];
    let stated = b.known(inputs[2], "").ok().and_then(|most| most.splat_value());
    let most = stated.map_or(count, |most| (most.to_f64() as usize).min(count));
    let rows = b.apply(Suppress { centred: node.flag("center_point_box", false)?, most }, &inputs)?;
    let (room, zero) = (b.shape_of(rows)?[0], b.scalar_like(0, rows)?);
    let is_used = b.slice(rows, 1, 0..1).and_then(|examples| b.apply(LessOrEqual, &[zero, examples]))?;
    let kept = b.convert(is_used, DType::I64).and_then(|ones| b.reduce(ReduceKind::Sum, ones, [0]))?;
    let kept = Extent::from(b.length(kept, Some(room), "its number of boxes")?);
    b.truncate(rows, &Shape::from(kept).then([3]), Vec::new())
}
