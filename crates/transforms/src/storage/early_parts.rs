//! Inputs of a concatenation that are better copied than written in place.
//!
//! Writing an input straight into the result saves a copy. But if the inputs interleave, as channels do, the whole
//! result is live from that write on. If the peak comes before the other inputs are written, the copy lowers it.

use ir_core::TensorId;
use ops::Graph;

use super::Storage;

/// Copies take time, so they must lower the peak by at least 1/N.
const LEAST_GAIN: usize = 32;

pub(super) fn repays_copies(before: usize, after: usize) -> bool {
    after < before - before / LEAST_GAIN
}

/// The tensors in buffers that are mostly unwritten at the peak, if copying them could lower it enough.
pub(super) fn find(graph: &Graph, storage: &Storage) -> Vec<TensorId> {
    let (peak, peak_bytes) = storage.allocations.live_bytes.peak();
    let (mut parts, mut empty) = (Vec::new(), 0);
    for allocation in storage.allocations().iter().filter(|allocation| allocation.buffer.is_some()) {
        let unfilled = allocation.unfilled_at(graph, peak);
        let filled = allocation.live_bytes_at(peak) - unfilled;
        if unfilled > 0 && filled <= allocation.bytes / 2 && allocation.live_range.start > 0 {
            empty += unfilled;
            parts.extend(allocation.parts(graph, peak));
        }
    }
    if repays_copies(peak_bytes, peak_bytes.saturating_sub(empty)) { parts } else { Vec::new() }
}
