//! Slice, at offsets that are constants or that come at run time.

use ir_core::{AxisSlice, DType, TensorId};
use reference::Function::{Add, And, Less, LessOrEqual, Max, Select, Sub};
use reference::shapes::check_distinct;
use reference::{Dynamic, DynamicKind, View};

use crate::error::require;
use crate::registry::arguments::{axes, moved_list, required};
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Slice", 1, |b, node| slice(b, node, 10));
    registry.refuses(&["Slice"], "a length that depends on data");
}

/// The bounds and the axes are inputs from version `since` on.
pub(super) fn slice(b: &mut Builder<'_>, node: &Request, since: u32) -> Result<TensorId, Error> {
    let list = |name: &str, index: usize| required(moved_list(b, node, name, since, index)?, name);
    let (starts, ends) = match list("starts", 1).and_then(|starts| Ok((starts, list("ends", 2)?))) {
        Err(Error::NotConstant { what, inputs }) if inputs.is_empty() || node.has_run_time_offsets => {
            return at_run_time(b, node, since)?.ok_or(Error::NotConstant { what, inputs });
        }
        bounds => bounds?,
    };
    let shape = b.shape_of(node.input(0)?)?;
    let cuts = axes_and_steps(b, node, since, [starts.len(), ends.len()])?.into_iter().enumerate();
    let cuts = cuts.map(|(at, (axis, step))| (axis, clamped_slice(starts[at], ends[at], step, shape[axis])));
    b.apply(View::slice(&shape, cuts)?, &[node.input(0)?])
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
