//! Concatenations that cost more than they save.
//!
//! A part that is written straight into its concatenation saves a copy, but if the parts interleave, all of
//! the buffer is then taken from that moment on. If the peak comes before the other parts, a copy is cheaper.

use ir_core::TensorId;
use ops::Graph;

use super::Storage;

/// Copies take time, so they must lower the peak by at least one part in this many.
const LEAST_GAIN: usize = 32;

pub(super) fn repays_copies(before: usize, after: usize) -> bool {
    after < before - before / LEAST_GAIN
}

/// The tensors that lie in a buffer that is mostly still empty at the peak, if that space is worth winning.
pub(super) fn early_parts(graph: &Graph, storage: &Storage) -> Vec<TensorId> {
    let (peak, peak_bytes) = storage.timeline.peak();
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
