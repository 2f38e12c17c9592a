//! Computing, and storing, each thing once.

use std::collections::hash_map::Entry;

use ops::{Graph, OpKind};
use rustc_hash::FxHashMap;

use crate::Error;

/// Larger constants are not hashed, since that would read every mapped weight.
const MAX_HASHED_BYTES: usize = 1024;

/// Merges equal small constants, and ops that apply the same thing to the same inputs. Says how many ops went.
pub(super) fn merge_duplicates(graph: &mut Graph) -> Result<usize, Error> {
    let small = graph.tensors().filter_map(|(id, tensor)| Some((id, tensor.constant()?)));
    let mut first_with_value = FxHashMap::default();
    let twins: Vec<_> = small
        .filter(|(_, value)| value.bytes().len() <= MAX_HASHED_BYTES)
        .map(|(id, value)| (id, *first_with_value.entry(value).or_insert(id)))
        .filter(|(id, first)| id != first)
        .collect();
    twins.into_iter().try_for_each(|(twin, first)| graph.replace_uses(twin, first))?;

    let mut first_with_key = FxHashMap::default();
    let mut merged = 0;
    for op in graph.topological_order() {
        let node = &graph[op];
        if matches!(node.op().kind(), OpKind::View(ops::View::Copy)) {
            continue;
        }
        let key = (node.op().clone(), node.inputs().to_vec(), node.placement(), node.priority().to_bits());
        match first_with_key.entry(key) {
            Entry::Vacant(slot) => drop(slot.insert(op)),
            Entry::Occupied(first) => {
                let pairs: Vec<_> = node
                    .outputs()
                    .iter()
                    .copied()
                    .zip(graph[*first.get()].outputs().iter().copied())
                    .collect();
                pairs.into_iter().try_for_each(|(twin, first)| graph.replace_uses(twin, first))?;
                graph.remove_op(op)?;
                merged += 1;
            }
        }
    }
    Ok(merged)
}
