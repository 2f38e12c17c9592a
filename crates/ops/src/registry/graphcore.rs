//! PopART's own ops, in the domain `ai.graphcore`.

use reference::{Dynamic, DynamicKind};

use super::arguments::{axes, required, sizes};
use crate::{OpName, Registry};

pub(super) fn register(registry: &mut Registry) {
    let kinds = [
        ("DynamicSlice", DynamicKind::Slice),
        ("DynamicUpdate", DynamicKind::Update),
        ("DynamicAdd", DynamicKind::Add),
        ("DynamicZero", DynamicKind::Zero),
    ];
    for (name, kind) in kinds {
        registry.register(OpName::new("ai.graphcore", name, 1), move |b, node| {
            let op = Dynamic {
                kind,
                axes: axes(&required(node.ints("axes")?, "axes")?, b.ty(node.input(0)?)?.shape.len())?,
                sizes: sizes(&required(node.ints("sizes")?, "sizes")?, "sizes")?,
                no_overlap: node.flag("noOverlap", false)?,
            };
            b.apply_all(op, &node.inputs()?)
        });
    }
}
