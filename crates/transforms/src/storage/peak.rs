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
    let overwrites =
        |tensor: TensorId| graph[tensor].producer().is_some_and(|op| graph[op].op().in_place().is_some());
    let (mut parts, mut empty) = (Vec::new(), 0);
    for reservation in storage.reservations().iter().filter(|reservation| reservation.buffer.is_some()) {
        let early = reservation.tensors.iter().filter(|&&(made, tensor)| made <= peak && !overwrites(tensor));
        let filled: usize = early.clone().map(|&(_, tensor)| graph[tensor].ty().byte_len()).sum();
        let (held, has_input) = (reservation.held_at(peak), early.clone().any(|&(made, _)| made == 0));
        if filled <= reservation.bytes / 2 && filled < held && !has_input {
            empty += held - filled;
            parts.extend(early.map(|&(_, tensor)| tensor));
        }
    }
    if repays_copies(peak_bytes, peak_bytes.saturating_sub(empty)) { parts } else { Vec::new() }
}
