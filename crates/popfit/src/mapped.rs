//! The mapped files that a graph's weights lie in.

use ir_core::Source;
use mapping::MappedFiles;
use ops::{Graph, OpKind};

/// The files that the constants and parameters of these graphs lie in.
pub(crate) fn files_of<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> MappedFiles {
    let (mut pending, mut values) = (Vec::from_iter(graphs), Vec::new());
    while let Some(graph) = pending.pop() {
        for (_, tensor) in graph.tensors() {
            if let Source::Constant(value) | Source::Parameter(value) = tensor.source() {
                values.push(value.bytes());
            }
        }
        for (_, node) in graph.nodes() {
            if let OpKind::Control(control) = node.op().kind() {
                pending.extend(control.bodies());
            }
        }
    }
    MappedFiles::holding(values)
}
