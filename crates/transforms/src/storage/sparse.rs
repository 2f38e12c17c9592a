//! Many buffers that each hold only a small part for a long time.
//!
//! A loop that writes row by row saves a row of each version of its tensor for the backward pass. Each version needs
//! all of its addresses at some time, so the rows get in each other's way, and no packing comes near the peak.

use std::ops::Range;

use ir_core::TensorId;
use ops::{Graph, InPlace, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Allocation, SMALLEST_SHARE, Storage};

/// Fewer such buffers at a time pack well enough, as the inputs and results of a chain of pieces do.
const CROWD: usize = 5;
/// A packing may win back much of their bytes, so the peak may rise by only one part in this many of them.
const LEAST_GAIN: usize = 16;

/// The buffers that are mostly unused at the same time as many others.
#[derive(Default)]
pub(super) struct Sparse {
    /// The most that their sizes add up to at one time.
    pub(super) bytes: usize,
    /// The small parts that keep them alive.
    pub(super) parts: Vec<TensorId>,
}

/// The start or the end of a buffer's life, while it holds only a few small parts.
struct Spell {
    bytes: usize,
    live_range: Range<usize>,
    parts: Vec<TensorId>,
}

impl Sparse {
    pub(super) fn new(graph: &Graph, storage: &Storage) -> Self {
        let spells = spells(graph, storage);
        let mut changes = vec![(0, 0); storage.steps().len() + 3];
        for Spell { bytes, live_range, .. } in &spells {
            for (moment, sign) in [(live_range.start, 1), (live_range.end, -1)] {
                changes[moment] = (changes[moment].0 + sign, changes[moment].1 + sign * *bytes as i128);
            }
        }
        let (mut sparse, mut crowded, peak) = (Self::default(), Vec::new(), storage.peak_bytes());
        let (mut count, mut bytes) = (0, 0);
        for (moment, change) in changes.into_iter().enumerate() {
            (count, bytes) = (count + change.0, bytes + change.1);
            if count >= CROWD as i128 && bytes > peak as i128 / 2 {
                crowded.push(moment);
                sparse.bytes = sparse.bytes.max(bytes.try_into().unwrap_or(usize::MAX));
            }
        }
        let before = |moment: usize| crowded.partition_point(|&own| own < moment);
        let spells =
            spells.into_iter().filter(|spell| before(spell.live_range.start) < before(spell.live_range.end));
        sparse.parts.extend(spells.flat_map(|spell| spell.parts));
        sparse
    }

    /// Whether a plan that has only `left` of these buffers is the better one, given the peaks of both.
    pub(super) fn repays_copies(&self, left: &Self, peak: usize, new_peak: usize) -> bool {
        left.bytes < self.bytes && new_peak.saturating_sub(peak) <= (self.bytes - left.bytes) / LEAST_GAIN
    }
}

fn spells(graph: &Graph, storage: &Storage) -> Vec<Spell> {
    let reads = (1..)
        .zip(storage.steps())
        .flat_map(|(moment, &op)| graph[op].inputs().iter().map(move |&input| (moment, input)));
    let returned = graph.outputs().iter().map(|output| (storage.steps().len() + 1, output.tensor));
    let mut reads_of = FxHashMap::<_, Vec<_>>::default();
    for (moment, tensor) in reads.chain(returned) {
        if let Some(home) = storage.location(tensor) {
            reads_of.entry(home.buffer).or_default().push((moment, tensor));
        }
    }
    let both = |allocation: &Allocation| {
        let reads = reads_of.get(&allocation.buffer?)?;
        Some([filling(graph, allocation), draining(graph, allocation, reads)])
    };
    storage
        .allocations()
        .iter()
        .filter_map(both)
        .flatten()
        .flatten()
        .filter(|spell| !spell.parts.is_empty())
        .collect()
}

fn filling(graph: &Graph, allocation: &Allocation) -> Option<Spell> {
    let (mut filled, mut parts) = (0, Vec::new());
    for &(moment, tensor) in &allocation.tensors {
        let overwrites = graph[tensor].producer().is_some_and(|op| graph[op].op().in_place().is_some());
        filled += if overwrites { 0 } else { graph[tensor].ty().byte_len() };
        if filled > allocation.bytes / SMALLEST_SHARE {
            return Some(Spell {
                bytes: allocation.bytes,
                live_range: allocation.live_range.start..moment,
                parts,
            });
        }
        parts.push(tensor);
    }
    None
}

fn draining(graph: &Graph, allocation: &Allocation, reads: &[(usize, TensorId)]) -> Option<Spell> {
    let (mut left, mut parts, mut seen) = (0, Vec::new(), FxHashSet::default());
    let mut start = allocation.live_range.start;
    for &(moment, tensor) in reads.iter().rev() {
        let slice = slice_behind(graph, tensor);
        if seen.insert(slice) {
            left += slice.map_or(allocation.bytes, |slice| graph[slice].ty().byte_len());
            if left > allocation.bytes / SMALLEST_SHARE {
                start = moment;
                break;
            }
            parts.extend(slice);
        }
    }
    let written = allocation.tensors.last()?.0;
    let live_range = start.max(written) + 1..allocation.live_range.end;
    (!live_range.is_empty()).then_some(Spell { bytes: allocation.bytes, live_range, parts })
}

/// The result of the last slice among the views that lead to a tensor.
fn slice_behind(graph: &Graph, mut tensor: TensorId) -> Option<TensorId> {
    loop {
        let node = &graph[graph[tensor].producer()?];
        match (node.op().kind(), node.op().in_place()) {
            (OpKind::View(View::Slice(_)), _) => return Some(tensor),
            (OpKind::View(_), Some(InPlace::View)) => tensor = node.inputs()[0],
            _ => return None,
        }
    }
}
