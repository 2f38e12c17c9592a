//! Slice, at offsets that are constants or that come at run time.

use ir_core::{AxisSlice, DType, TensorId};
use reference::Function::{Add, And, Div, Less, LessOrEqual, Max, Min, Select, Sub};
use reference::shapes::check_distinct;
use reference::{Dynamic, DynamicKind, View};

use crate::error::require;
use crate::registry::arguments::{axes, moved_list, required};
use crate::registry::request::preferred;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Slice", 1, |b, node| slice(b, node, 10));
}

/// The bounds and the axes are inputs from version `since` on.
pub(super) fn slice(b: &mut Builder<'_>, node: &Request, since: u32) -> Result<TensorId, Error> {
    let list = |name: &str, index: usize| required(moved_list(b, node, name, since, index)?, name);
    let (starts, ends) = match list("starts", 1).and_then(|starts| Ok((starts, list("ends", 2)?))) {
        Err(unknown) if node.is_left_to_run(&unknown) => {
            let is_fixed =
                matches!(unknown, Error::NotConstant { .. }) && !b.shape_of(node.input(0)?)?.is_ranged();
            if let Some(window) = is_fixed.then(|| at_run_time(b, node, since)).transpose()?.flatten() {
                return Ok(window);
            }
            return of_any_length(b, node, since).map_err(|error| preferred(unknown, error));
        }
        bounds => bounds?,
    };
    let shape = b.shape_of(node.input(0)?)?;
    let cuts = axes_and_steps(b, node, since, [starts.len(), ends.len()])?.into_iter().enumerate();
    let (varying, fixed): (Vec<_>, Vec<_>) = cuts.partition(|&(_, (axis, _))| shape.varies(axis));
    let fixed = fixed
        .into_iter()
        .map(|(at, (axis, step))| (axis, clamped_slice(starts[at], ends[at], step, shape[axis])));
    varying.into_iter().try_fold(
        b.apply(View::slice(&shape, fixed)?, &[node.input(0)?])?,
        |x, (at, (axis, step))| {
            let bounds = [b.size_value(starts[at].into())?, b.size_value(ends[at].into())?];
            between(b, x, axis, bounds, step)
        },
    )
}

fn of_any_length(b: &mut Builder<'_>, node: &Request, since: u32) -> Result<TensorId, Error> {
    let lists = [node.input(1)?, node.input(2)?];
    let counts = [b.shape_of(lists[0])?, b.shape_of(lists[1])?].map(|shape| shape.element_count());
    axes_and_steps(b, node, since, counts)?.into_iter().enumerate().try_fold(
        node.input(0)?,
        |x, (at, (axis, step))| {
            let [start, end] =
                lists.map(|list| b.element(list, at).and_then(|bound| b.convert(bound, DType::I64)));
            between(b, x, axis, [start?, end?], step)
        },
    )
}

/// The slice between two `i64` bounds, which are worked out as sizes as far as they are sizes, and otherwise in each run.
fn between(
    b: &mut Builder<'_>,
    x: TensorId,
    axis: usize,
    bounds: [TensorId; 2],
    step: i64,
) -> Result<TensorId, Error> {
    let len = b.shape_of(x)?.extent(axis);
    let (far, step) = (len.bound as f64 + 1.0, step.clamp(-(len.bound as i64) - 1, len.bound as i64 + 1));
    let mut resolved = |bound: TensorId, lowest: f64| {
        let bound = b.clamp(bound, -far, far)?;
        let choice = [b.with_scalar(Less, bound, 0.0)?, b.with_size(Add, bound, len.size.clone())?, bound];
        let index = b.apply(Select, &choice).and_then(|index| b.with_scalar(Max, index, lowest))?;
        b.with_size(Min, index, len.size.clone() + step.signum().min(0))
    };
    let (start, end) = (resolved(bounds[0], 0.0)?, resolved(bounds[1], step.signum().min(0) as f64)?);
    let distance = b
        .apply(Sub, &if step > 0 { [end, start] } else { [start, end] })
        .and_then(|own| b.with_scalar(Max, own, 0.0))?;
    let count = b
        .affine(distance, 1.0, step.abs() as f64 - 1.0)
        .and_then(|own| b.with_scalar(Div, own, step.abs() as f64))?;
    let most = len.bound.div_ceil(step.unsigned_abs() as usize);
    let count = b.length(count, Some(most), "its length")?.window(0, most);
    // A start past the end of a short axis takes nothing, so where it is a constant it need not be cut back.
    let given =
        b.sizes_in(bounds[0]).and_then(|sizes| sizes[0].fixed()).filter(|&start| start >= 0 && step > 0);
    let start = given.map_or(Ok(start), |start| b.size_value(start.into()))?;
    b.run_of(x, axis, (start, step), count.into())
}

fn axes_and_steps(
    b: &Builder<'_>,
    node: &Request,
    since: u32,
    [starts, ends]: [usize; 2],
) -> Result<Vec<(usize, i64)>, Error> {
    let rank = b.shape_of(node.input(0)?)?.len();
    require!(starts <= rank, "it has {starts} starts for {rank} axes");
    let listed = moved_list(b, node, "axes", since, 3)?.unwrap_or_else(|| (0..starts as i64).collect());
    let steps = node.known_ints(b, 4, "steps")?.unwrap_or_else(|| vec![1; starts]);
    require!(
        [ends, listed.len(), steps.len()] == [starts; 3],
        "its starts, ends, axes and steps differ in number"
    );
    require!(!steps.contains(&0), "a step is zero");
    let axes = axes(&listed, rank)?;
    check_distinct(&axes, rank)?;
    Ok(axes.into_iter().zip(steps).collect())
}

/// The indices from `start` towards `end`, where both may count from the end or lie far outside.
fn clamped_slice(start: i64, end: i64, step: i64, len: usize) -> AxisSlice {
    let (len, step) = (len as i128, i128::from(step));
    let from_start = |bound: i64| if bound < 0 { i128::from(bound) + len } else { bound.into() };
    let (start, distance) = if step > 0 {
        let start = from_start(start).clamp(0, len);
        (start, from_start(end).clamp(0, len) - start)
    } else {
        let start = from_start(start).max(0).min(len - 1);
        (start, start - from_start(end).clamp(-1, len - 1))
    };
    match (distance.max(0) as u128).div_ceil(step.unsigned_abs()) as usize {
        0 => (0..0).into(),
        count => {
            AxisSlice { start: start as usize, step: if count == 1 { 1 } else { step as isize }, len: count }
        }
    }
}

/// `None` unless each end is a fixed distance from its start.
fn at_run_time(b: &mut Builder<'_>, node: &Request, since: u32) -> Result<Option<TensorId>, Error> {
    let (mut x, bounds) = (node.input(0)?, [node.input(1)?, node.input(2)?]);
    let (shape, types) = (b.shape_of(x)?, [b.ty(bounds[0])?, b.ty(bounds[1])?]);
    for ty in &types {
        require!(ty.dtype.is_integer() && ty.shape.len() <= 1, "its bounds are {ty}, not a list of integers");
    }
    let cuts = axes_and_steps(b, node, since, types.map(|ty| ty.shape.element_count()))?;
    let (mut fixed, mut moving) = (Vec::new(), Vec::new());
    for (at, (axis, step)) in cuts.iter().copied().enumerate() {
        let [start, end] = b.linear_forms(bounds.map(|bound| (bound, at)));
        if let (Some(start), Some(end)) = (start.number(), end.number()) {
            fixed.push((axis, clamped_slice(start, end, step, shape[axis])));
            continue;
        }
        let run = end.minus(&start).and_then(|distance| Run::new(distance.number()?, step, shape[axis]));
        let Some(run) = run else { return Ok(None) };
        moving.push((at, axis, run));
    }
    x = b.apply(View::slice(&shape, fixed)?, &[x])?;
    for (at, axis, run) in moving {
        let [start, end] = bounds.map(|bounds| {
            let list = b.reshape(bounds, [cuts.len()])?;
            let bound = b.slice(list, 0, at..at + 1)?;
            b.convert(bound, DType::I64)
        });
        let offset = run.offset(b, start?, end?)?;
        let op =
            Dynamic { kind: DynamicKind::Slice, axes: vec![axis], sizes: vec![run.span], no_overlap: false };
        let window = b.apply(op, &[x, offset])?;
        let first = if run.step > 0 { 0 } else { i64::MAX };
        x = b.slice(window, axis, clamped_slice(first, run.step.signum() * i64::MAX, run.step, run.span))?;
    }
    Ok(Some(x))
}

/// Evenly spaced indices somewhere along an axis.
struct Run {
    step: i64,
    /// From the lowest to just past the highest.
    span: usize,
    /// The length of the axis.
    len: usize,
}

impl Run {
    /// `None` if it is empty or longer than the axis, as its length then depends on where it starts.
    fn new(distance: i64, step: i64, len: usize) -> Option<Self> {
        let last = usize::try_from(distance.checked_mul(step.signum())?).ok()?.checked_sub(1)?;
        let span = last - last % step.unsigned_abs() as usize + 1;
        (span <= len).then_some(Self { step, span, len })
    }

    /// Its lowest index. Where the bounds, once clamped, give another length, this is out of range instead.
    fn offset(&self, b: &mut Builder<'_>, start: TensorId, end: TensorId) -> Result<TensorId, Error> {
        let (len, span, is_reversed) = (self.len as f64, self.span as f64, self.step < 0);
        let (below, highest) = if is_reversed { (span - 1.0, len - 1.0) } else { (0.0, len) };
        let mut resolved = |bound: TensorId, lowest: f64| {
            let choice = [b.with_scalar(Less, bound, 0.0)?, b.with_scalar(Add, bound, len)?, bound];
            let index = b.apply(Select, &choice)?;
            b.clamp(index, lowest, highest)
        };
        let (first, end) = (resolved(start, 0.0)?, resolved(end, highest - len)?);
        let distance = b.apply(Sub, &if is_reversed { [first, end] } else { [end, first] })?;
        let (least, most) =
            (b.scalar_like(span, distance)?, len.min(span - 1.0 + self.step.unsigned_abs() as f64));
        let tests = [b.apply(LessOrEqual, &[least, distance])?, b.with_scalar(LessOrEqual, distance, most)?];

        // The error names the offset that the model gave, if that is itself out of range.
        let given = b.affine(start, 1.0, -below)?;
        let choice = [b.with_scalar(Less, given, 0.0)?, given, b.with_scalar(Max, given, len - span + 1.0)?];
        let choice = [b.apply(And, &tests)?, b.affine(first, 1.0, -below)?, b.apply(Select, &choice)?];
        b.apply(Select, &choice)
    }
}
