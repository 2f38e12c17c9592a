//! Ops whose output's shape depends on values, which must therefore be known at compile time.

use std::cmp::Ordering;

use ir_core::{DType, Data, Scalar, TensorId};
use reference::shapes::split_at_axis;

use crate::error::require;
use crate::registry::arguments::{axis, known_number};
use crate::registry::steps::check_table;
use crate::{Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Compress", 9, compress);
    registry.define("NonMaxSuppression", 10, suppress);
    registry.define("NonZero", 9, non_zero);
    registry.register(OpName::new("", "Unique", 11), unique);
    registry.refuses(&["Compress"], "a condition that is not known at compile time");
    registry.refuses(&["NonMaxSuppression", "NonZero", "Unique"], "inputs that are not constant");
}

/// The elements of an input that is data, and so is never bound to the value that it was given.
fn constant(b: &Builder<'_>, node: &Request, index: usize, what: &str) -> Result<Vec<Scalar>, Error> {
    let value = b.known(node.input(index)?, &format!("its input {what:?}")).map_err(|error| match error {
        Error::NotConstant { what, .. } => Error::NotConstant { what, inputs: Vec::new() },
        other => other,
    })?;
    check_table(value.ty().shape.element_count().saturating_mul(size_of::<Scalar>() / 8))?;
    Ok(value.scalars().collect())
}

fn true_positions(elements: impl IntoIterator<Item = Scalar>) -> Vec<usize> {
    elements
        .into_iter()
        .enumerate()
        .filter(|(_, element)| element.is_true())
        .map(|(position, _)| position)
        .collect()
}

/// The first input and the axis that is named, or else that input flattened.
fn with_axis(b: &mut Builder<'_>, node: &Request) -> Result<(TensorId, usize), Error> {
    let (x, shape) = (node.input(0)?, b.shape_of(node.input(0)?)?);
    match node.int("axis")? {
        Some(given) => Ok((x, axis(given, shape.len())?)),
        None => Ok((b.reshape(x, [shape.element_count()])?, 0)),
    }
}

fn compress(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (x, axis) = with_axis(b, node)?;
    b.lens::<1>(node.input(1)?, "condition")?;
    let kept = true_positions(b.known(node.input(1)?, "its input \"condition\"")?.scalars());
    let len = b.shape_of(x)?[axis];
    require!(
        kept.last().is_none_or(|&last| last < len),
        "its condition holds beyond an axis of length {len}"
    );
    b.take(x, axis, &kept)
}

fn non_zero(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (shape, found) = (b.shape_of(node.input(0)?)?, true_positions(constant(b, node, 0, "X")?));
    b.table(DType::I64, [shape.len(), found.len()], |at| {
        let (_, len, inner) = split_at_axis(&shape, at / found.len());
        (found[at % found.len()] / inner % len) as i64
    })
}

/// The order of numbers, with NaN last.
fn order(a: Scalar, b: Scalar) -> Ordering {
    a.compare(b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

fn unique(b: &mut Builder<'_>, node: &Request) -> Result<Vec<TensorId>, Error> {
    let elements = constant(b, node, 0, "X")?;
    let (x, axis) = with_axis(b, node)?;
    let (outer, len, inner) = split_at_axis(&b.shape_of(x)?, axis);
    check_table(len)?;
    let compare = |&first: &usize, &second: &usize| {
        let element = |index: usize, at: usize| elements[(at / inner * len + index) * inner + at % inner];
        let mut orders = (0..outer * inner).map(|at| order(element(first, at), element(second, at)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut indices: Vec<_> = (0..len).collect();
    indices.sort_by(compare);
    let mut groups: Vec<_> = indices.chunk_by(|first, second| compare(first, second).is_eq()).collect();
    if !node.flag("sorted", true)? {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; len];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&index| inverse[index] = number);
    }
    let (firsts, counts): (Vec<_>, Vec<_>) = groups.iter().map(|group| (group[0], group.len())).unzip();
    let mut outputs = vec![b.take(x, axis, &firsts)?];
    for list in [firsts, inverse, counts] {
        outputs.push(b.table(DType::I64, [list.len()], |at| list[at] as i64)?);
    }
    Ok(outputs)
}

/// A box's least and greatest coordinate along each axis.
type Extents = [[f32; 2]; 2];

/// The area that two boxes share, as a part of all that they cover.
fn overlap(first: &Extents, second: &Extents) -> f32 {
    let area = |extents: &Extents| extents.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared =
        area(&[0, 1].map(|axis| [first[axis][0].max(second[axis][0]), first[axis][1].min(second[axis][1])]));
    shared / (area(first) + area(second) - shared)
}

fn suppress(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let (corners, scores) = (constant(b, node, 0, "boxes")?, constant(b, node, 1, "scores")?);
    let [batch, classes, count] = b.lens(node.input(1)?, "scores")?;
    b.shaped(node.input(0)?, "boxes", &[batch, count, 4])?;
    let setting = |index: usize, what: &str| {
        node.optional_input(index).map(|_| known_number(b, node, index, what).map(Scalar::to_f64)).transpose()
    };
    let most = (setting(2, "max_output_boxes_per_class")?.unwrap_or(0.0) as usize).min(count);
    let (most_overlap, floor) =
        (setting(3, "iou_threshold")?.unwrap_or(0.0) as f32, setting(4, "score_threshold")?);
    check_table(scores.len().saturating_mul(most))?;
    let centred = node.flag("center_point_box", false)?;
    let extents = |given: &[Scalar]| {
        [0, 1].map(|axis| match [axis, axis + 2].map(|at| given[at].to_f64() as f32) {
            [centre, width] if centred => [centre - width / 2.0, centre + width / 2.0],
            [one, other] => [one.min(other), one.max(other)],
        })
    };
    let boxes: Vec<Extents> = corners.chunks_exact(4).map(extents).collect();
    let mut rows = Vec::new();
    for (number, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let boxes = &boxes[number / classes * count..];
        let mut ranked: Vec<_> =
            (0..count).filter(|&at| floor.is_none_or(|floor| scores[at].to_f64() > floor)).collect();
        ranked.sort_by(|&first, &second| order(scores[second], scores[first]));
        let mut kept = Vec::new();
        for candidate in ranked {
            if kept.len() < most
                && !kept.iter().any(|&at: &usize| overlap(&boxes[at], &boxes[candidate]) > most_overlap)
            {
                kept.push(candidate);
            }
        }
        rows.extend(
            kept.into_iter()
                .flat_map(|at| [number / classes, number % classes, at].map(|index| index as i64)),
        );
    }
    Ok(b.constant(Data::new([rows.len() / 3, 3], rows)?))
}
