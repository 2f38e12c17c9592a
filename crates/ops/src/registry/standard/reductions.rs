//! Reductions, and the global pools that are reductions.

use ir_core::TensorId;

use super::{axes, moved_list};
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
    let result = b.apply(Reduce { kind, axes: axes.clone() }, &[x])?;
    if node.flag("keepdims", true)? {
        Ok(result)
    } else {
        b.apply(View::squeeze(&b.ty(result)?.shape, &axes)?, &[result])
    }
}
