//! Many buffers that each keep only a small part live for a long time.
//!
//! A loop that writes row by row saves a row of each version of its tensor for the backward pass. Each version needs
//! all of its addresses at some point, so the rows fragment the arena and no packing comes near the peak. Copying
//! the rows out avoids that.

use std::ops::Range;

use ir_core::TensorId;
use ops::{Graph, InPlace, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};
use topocons::LiveBytes;

use super::{Allocation, SMALLEST_SHARE, Storage};

/// Fewer such buffers at a time pack well enough, as the inputs and results of a tiled chain do.
const LEAST_BUFFERS: usize = 5;
/// A packing may win back much of their bytes, so the peak may rise by only 1/N of them.
const LEAST_GAIN: usize = 16;

/// The buffers that are mostly unused at the same time as many others.
pub(super) struct SparseBuffers {
    /// The most that their sizes add up to at one time.
    pub(super) bytes: usize,
    /// The small parts that keep them alive.
    pub(super) parts: Vec<TensorId>,
}

/// The start or the end of a buffer's live range, while it holds only a few small parts.
struct SparseRange {
    bytes: usize,
    live_range: Range<usize>,
    parts: Vec<TensorId>,
}

impl SparseBuffers {
    pub(super) fn new(graph: &Graph, storage: &Storage) -> Self {
        let ranges = sparse_ranges(graph, storage);
        let total = |size: fn(&SparseRange) -> usize| {
            LiveBytes::new(
                storage.steps().len() + 2,
                ranges.iter().map(|own| (own.live_range.clone(), size(own))),
            )
        };
        let (counts, bytes, peak) = (total(|_| 1), total(|own| own.bytes), storage.peak_bytes());
        let is_crowded = |&point: &usize| counts[point] >= LEAST_BUFFERS && bytes[point] > peak / 2;
        let crowded: Vec<_> = (0..bytes.len()).filter(is_crowded).collect();
        let mut sparse =
            Self { bytes: crowded.iter().map(|&point| bytes[point]).max().unwrap_or(0), parts: Vec::new() };
        let before = |point: usize| crowded.partition_point(|&own| own < point);
        let ranges =
            ranges.into_iter().filter(|range| before(range.live_range.start) < before(range.live_range.end));
        sparse.parts.extend(ranges.flat_map(|range| range.parts));
        sparse
    }

    /// Whether a plan that has only `left` of these buffers is the better one, given the peaks of both.
    pub(super) fn repays_copies(&self, left: &Self, peak: usize, new_peak: usize) -> bool {
        left.bytes < self.bytes && new_peak.saturating_sub(peak) <= (self.bytes - left.bytes) / LEAST_GAIN
    }
}

fn sparse_ranges(graph: &Graph, storage: &Storage) -> Vec<SparseRange> {
    let reads = (1..)
        .zip(storage.steps())
        .flat_map(|(point, &op)| graph[op].inputs().iter().map(move |&input| (point, input)));
    let returned = graph.outputs().iter().map(|output| (storage.steps().len() + 1, output.tensor));
    let mut reads_of = FxHashMap::<_, Vec<_>>::default();
    for (point, tensor) in reads.chain(returned) {
        if let Some(location) = storage.location(tensor) {
            reads_of.entry(location.buffer).or_default().push((point, tensor));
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
        .filter(|range| !range.parts.is_empty())
        .collect()
}

/// The range in which a buffer is being filled and is still mostly unwritten.
fn filling(graph: &Graph, allocation: &Allocation) -> Option<SparseRange> {
    let (mut filled, mut parts) = (0, Vec::new());
    for &(point, tensor) in &allocation.tensors {
        let is_in_place = graph[tensor].producer().is_some_and(|op| graph[op].op().in_place().is_some());
        filled += if is_in_place { 0 } else { graph[tensor].ty().byte_len() };
        if filled > allocation.bytes / SMALLEST_SHARE {
            return Some(SparseRange {
                bytes: allocation.bytes,
                live_range: allocation.live_range.start..point,
                parts,
            });
        }
        parts.push(tensor);
    }
    None
}

/// The range in which only small slices of a buffer are still to be read.
fn draining(graph: &Graph, allocation: &Allocation, reads: &[(usize, TensorId)]) -> Option<SparseRange> {
    let (mut left, mut parts, mut seen) = (0, Vec::new(), FxHashSet::default());
    let mut start = allocation.live_range.start;
    for &(point, tensor) in reads.iter().rev() {
        let slice = slice_behind(graph, tensor);
        if seen.insert(slice) {
            left += slice.map_or(allocation.bytes, |slice| graph[slice].ty().byte_len());
            if left > allocation.bytes / SMALLEST_SHARE {
                start = point;
                break;
            }
            parts.extend(slice);
        }
    }
    let written = allocation.tensors.last()?.0;
    let live_range = start.max(written) + 1..allocation.live_range.end;
    (!live_range.is_empty()).then_some(SparseRange { bytes: allocation.bytes, live_range, parts })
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
