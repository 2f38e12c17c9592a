//! Concatenations that cost more than they save.
//!
//! A part that is written straight into its concatenation saves a copy, but all of the buffer is then
//! taken from that moment on. If the peak comes before the other parts, a copy is cheaper.

use std::collections::BTreeMap;

use ir_core::{Source, TensorId};
use ops::{Graph, InPlace};

use super::Storage;

/// Copies take time, so they must lower the peak by at least one part in this many.
const LEAST_GAIN: u64 = 32;

pub(super) fn repays_copies(before: u64, after: u64) -> bool {
    after < before - before / LEAST_GAIN
}

#[derive(Default)]
struct Use {
    first: usize,
    last: usize,
    /// The tensors that fill a new part of the buffer, each with its moment.
    filled: Vec<(usize, TensorId)>,
}

/// The tensors that lie in a buffer that is mostly still empty at the peak, if that space is worth winning.
pub(super) fn early_parts(graph: &Graph, storage: &Storage) -> Vec<TensorId> {
    let bytes = |tensor: TensorId| graph[tensor].ty().byte_len();
    let end = storage.order().len() + 1;
    let mut uses: BTreeMap<TensorId, Use> = BTreeMap::new();
    let mut note = |moment: usize, tensor: TensorId, fills: bool| {
        if let Some(home) = storage.home(tensor) {
            let buffer = uses.entry(home.buffer).or_insert(Use { first: moment, ..Use::default() });
            buffer.last = moment;
            buffer.filled.extend(fills.then_some((moment, tensor)));
        }
    };
    graph.inputs().iter().for_each(|&input| note(0, input, true));
    for (moment, node) in (1..).zip(storage.order().iter().map(|&op| &graph[op])) {
        if node.op().in_place() != Some(InPlace::View) {
            node.inputs().iter().for_each(|&input| note(moment, input, false));
            node.outputs().iter().for_each(|&output| note(moment, output, node.op().in_place().is_none()));
        }
    }
    graph.outputs().iter().for_each(|output| note(end, output.tensor, false));

    let mut changes = vec![0i128; end + 2];
    for (&buffer, used) in &uses {
        changes[used.first] += bytes(buffer) as i128;
        changes[used.last + 1] -= bytes(buffer) as i128;
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    let peak = live
        .enumerate()
        .max_by_key(|&(moment, live)| (live, std::cmp::Reverse(moment)))
        .map_or(0, |(moment, _)| moment);

    let (mut parts, mut empty) = (Vec::new(), 0);
    for (&buffer, used) in uses.iter().filter(|(_, used)| (used.first..=used.last).contains(&peak)) {
        let early: Vec<_> =
            used.filled.iter().filter(|&&(moment, _)| moment <= peak).map(|&(_, tensor)| tensor).collect();
        let filled: usize = early.iter().map(|&tensor| bytes(tensor)).sum();
        if filled <= bytes(buffer) / 2
            && early.iter().all(|&tensor| !matches!(graph[tensor].source(), Source::Input))
        {
            empty += (bytes(buffer) - filled) as u64;
            parts.extend(early);
        }
    }
    if repays_copies(storage.peak_bytes(), storage.peak_bytes().saturating_sub(empty)) {
        parts
    } else {
        Vec::new()
    }
}
