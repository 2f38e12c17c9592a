//! Computing, and storing, each thing once.

use std::collections::hash_map::Entry;

use ir_core::{Data, TensorId};
use ops::{Graph, OpKind};
use rustc_hash::FxHashMap;

use crate::Error;

/// How much of a constant is hashed. Hashing all of it would read every mapped weight.
pub(super) const SAMPLE_BYTES: usize = 256;
/// How many constants that begin alike a new one is compared with.
const MAX_COMPARED: usize = 8;

/// Merges equal constants of up to `max_bytes`, and says how many went.
pub(super) fn merge_constants(graph: &mut Graph, max_bytes: usize) -> Result<usize, Error> {
    let mut alike: FxHashMap<_, Vec<(TensorId, &Data)>> = FxHashMap::default();
    let mut duplicates = Vec::new();
    let constants = graph
        .tensors()
        .filter(|(_, tensor)| tensor.is_used())
        .filter_map(|(id, tensor)| Some((id, tensor.constant()?)));
    for (id, value) in constants.filter(|(_, value)| value.bytes().len() <= max_bytes) {
        let sample = value.bytes()[..value.bytes().len().min(SAMPLE_BYTES)].to_vec();
        let earlier = alike.entry((value.ty(), sample)).or_default();
        match earlier.iter().take(MAX_COMPARED).find(|(_, other)| *other == value) {
            Some(&(first, _)) => duplicates.push((id, first)),
            None => earlier.push((id, value)),
        }
        earlier
            .iter()
            .take(MAX_COMPARED)
            .map(|&(_, other)| other)
            .chain([value])
            .filter(|data| data.bytes().len() > SAMPLE_BYTES)
            .for_each(Data::evict);
    }
    duplicates.iter().try_for_each(|&(duplicate, first)| graph.replace_uses(duplicate, first))?;
    Ok(duplicates.len())
}

/// Merges ops that apply the same thing to the same inputs, and says how many went.
pub(super) fn merge_duplicates(graph: &mut Graph) -> Result<usize, Error> {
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
                pairs.into_iter().try_for_each(|(duplicate, first)| graph.replace_uses(duplicate, first))?;
                graph.remove_op(op)?;
                merged += 1;
            }
        }
    }
    Ok(merged)
}
