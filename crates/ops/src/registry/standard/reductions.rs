//! Reductions, and the global pools that are reductions.

use ir_core::{Data, Shape, TensorId};

use super::{axes, axis, moved_list};
use crate::Function::{Equal, IsNan, Or, Select};
use crate::error::require;
use crate::{Builder, Error, Reduce, ReduceKind, Registry, Request, View};

pub(super) fn register(registry: &mut Registry) {
    let kinds = [
        ("ReduceSum", ReduceKind::Sum, 13),
        ("ReduceMean", ReduceKind::Mean, 18),
        ("ReduceProd", ReduceKind::Product, 18),
        ("ReduceMax", ReduceKind::Max, 18),
        ("ReduceMin", ReduceKind::Min, 18),
    ];
    for (name, kind, axes_as_input) in kinds {
        registry.define(name, 1, move |b, node| reduce(b, node, kind, axes_as_input));
    }
    for (name, kind) in [("ArgMax", ReduceKind::Max), ("ArgMin", ReduceKind::Min)] {
        registry.define(name, 1, move |b, node| index_of_extreme(b, node, kind));
    }
    for (name, kind) in [("GlobalAveragePool", ReduceKind::Mean), ("GlobalMaxPool", ReduceKind::Max)] {
        registry.define(name, 1, move |b, node| {
            let axes = (2..b.ty(node.input(0)?)?.shape.len()).collect();
            b.apply(Reduce { kind, axes }, &node.inputs()?)
        });
    }
}

fn reduce(
    b: &mut Builder<'_>,
    node: &Request,
    kind: ReduceKind,
    axes_as_input: u32,
) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let rank = b.ty(x)?.shape.len();
    let mut axes = axes(&moved_list(b, node, "axes", axes_as_input, 1)?.unwrap_or_default(), rank)?;
    if !node.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..rank);
    }
    axes.sort_unstable();
    axes.dedup();
    reduced(b, node, Reduce { kind, axes }, x)
}

fn reduced(b: &mut Builder<'_>, node: &Request, reduce: Reduce, x: TensorId) -> Result<TensorId, Error> {
    let result = b.apply(reduce.clone(), &[x])?;
    let dropped = if node.flag("keepdims", true)? { &[][..] } else { &reduce.axes };
    b.apply(View::squeeze(&b.ty(result)?.shape, dropped)?, &[result])
}

/// The first, or last, index at which an element equals the extreme or is NaN.
fn index_of_extreme(b: &mut Builder<'_>, node: &Request, kind: ReduceKind) -> Result<TensorId, Error> {
    const MAX_LEN: usize = 1 << 26;
    let x = node.input(0)?;
    let shape = b.ty(x)?.shape;
    let axis = axis(node.int("axis")?.unwrap_or(0), shape.len())?;
    require!(
        (1..=MAX_LEN).contains(&shape[axis]),
        "axis {axis} of {shape} must have from 1 to {MAX_LEN} elements"
    );
    let extreme = b.apply(Reduce { kind, axes: vec![axis] }, &[x])?;
    let (equal, nan) = (b.apply(Equal, &[x, extreme])?, b.apply(IsNan, &[x])?);
    let found = b.apply(Or, &[equal, nan])?;
    let along: Shape = (axis..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
    let indices = b.constant(Data::new(along, (0..shape[axis] as i64).collect())?);
    let (kind, never) = if node.flag("select_last_index", false)? {
        (ReduceKind::Max, -1)
    } else {
        (ReduceKind::Min, i64::MAX)
    };
    let never = b.constant(Data::scalar(never));
    let candidates = b.apply(Select, &[found, indices, never])?;
    reduced(b, node, Reduce { kind, axes: vec![axis] }, candidates)
}
