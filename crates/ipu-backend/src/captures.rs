//! Moving weights out of the bodies of branches and loops.

use std::collections::hash_map::Entry;

use ir_core::{Data, Source, TensorId, TensorType};
use ops::{Builder, Control, Error, Graph, OpKind};
use rustc_hash::FxHashMap;

/// A smaller constant may be a setting that an op must know.
const LEAST_BYTES: usize = 256;

/// Copies of a weight share their bytes.
fn identity(value: &Data) -> (usize, TensorType) {
    (value.bytes().as_ptr().addr(), value.ty().clone())
}

fn weights(graph: &Graph) -> Vec<(TensorId, Data)> {
    let large = graph.tensors().filter_map(|(id, tensor)| match tensor.source() {
        Source::Constant(value) if value.bytes().len() >= LEAST_BYTES => Some((id, value.clone())),
        _ => None,
    });
    large.collect()
}

/// Has each body capture its weights as inputs. So they are sharded and streamed like any other, and held once.
pub(crate) fn capture_weights(graph: &mut Graph) -> Result<(), Error> {
    let mut outer: FxHashMap<_, _> =
        weights(graph).iter().map(|(id, value)| (identity(value), *id)).collect();
    for op in graph.ops_since(0) {
        let OpKind::Control(control) = graph[op].op().kind() else { continue };
        let (flow, mut bodies, mut inputs) =
            (control.flow(), control.bodies().to_vec(), graph[op].inputs().to_vec());
        bodies.iter_mut().try_for_each(capture_weights)?;
        // Both sides of a branch take the same inputs.
        let mut captured = FxHashMap::<_, Vec<TensorId>>::default();
        for side in 0..bodies.len() {
            for (id, value) in weights(&bodies[side]) {
                let name = bodies[side][id].name().to_owned();
                if let Entry::Vacant(entry) = captured.entry(identity(&value)) {
                    inputs.push(
                        *outer
                            .entry(identity(&value))
                            .or_insert_with(|| graph.add_constant(&name, value.clone())),
                    );
                    let add = |body: &mut Graph| {
                        body.add_input(format!("{name} (captured {})", inputs.len()), value.ty().clone())
                    };
                    entry.insert(bodies.iter_mut().map(add).collect::<Result<_, _>>()?);
                }
                bodies[side].replace_uses(id, captured[&identity(&value)][side])?;
            }
            bodies[side].prune();
        }
        Builder::new(graph).rewrite(op, Control::new(flow, bodies)?, &inputs)?;
    }
    Ok(())
}
