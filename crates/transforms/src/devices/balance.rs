//! Cutting a list of ops into even shares.

use ir_core::OpId;
use ops::Graph;

use super::Sharding;
use super::order::weight_bytes;
use crate::Weight;

/// A device for each op of `order`, ascending, such that the dearest share is as cheap as it can be.
///
/// A share costs its cycles and the copying of what it hands on. If there are no cycles, or the weights then
/// fit no device, it costs the bytes of both instead.
pub(super) fn devices(graph: &Graph, order: &[OpId], sharding: &Sharding) -> Vec<u32> {
    let weights: Vec<_> = order.iter().map(|&op| weight_bytes(graph, op) as u64).collect();
    let crossing = crossing_bytes(graph, order);
    let shares = |costs: &[u64], tolls: &[u64], limit: u64| {
        Shares { costs, tolls, weights: &weights, limit, count: sharding.devices }.best()
    };
    let by_cycles = sharding.cycles.as_ref().and_then(|cycles| {
        let costs: Vec<_> = order.iter().map(|op| cycles.get(op).copied().unwrap_or(0)).collect();
        let tolls: Vec<_> =
            crossing.iter().map(|bytes| bytes / sharding.link_bytes_per_cycle.max(1)).collect();
        shares(&costs, &tolls, sharding.weight_limit as u64)
    });
    by_cycles.or_else(|| shares(&weights, &crossing, u64::MAX)).unwrap_or_else(|| vec![0; order.len()])
}

/// For each op, the bytes that it or an earlier one holds and a later one reads.
fn crossing_bytes(graph: &Graph, order: &[OpId]) -> Vec<u64> {
    let mut spans = vec![None; graph.tensor_bound()];
    for (position, &op) in order.iter().enumerate() {
        for tensor in graph[op].inputs().iter().chain(graph[op].outputs()) {
            spans[tensor.index()].get_or_insert(position..position).end = position;
        }
    }
    let mut changes = vec![0i128; order.len()];
    for (id, tensor) in graph.tensors().filter(|&(id, _)| Weight::of(graph, id).is_none()) {
        if let Some(span) = &spans[id.index()] {
            changes[span.start] += tensor.ty().byte_len() as i128;
            changes[span.end] -= tensor.ty().byte_len() as i128;
        }
    }
    let totals = changes.into_iter().scan(0, |total, change| {
        *total += change;
        Some(u64::try_from(*total).unwrap_or(u64::MAX))
    });
    totals.collect()
}

struct Shares<'a> {
    costs: &'a [u64],
    /// What it costs to end a share after each op.
    tolls: &'a [u64],
    weights: &'a [u64],
    /// The most weights in a share.
    limit: u64,
    count: u32,
}

impl Shares<'_> {
    fn best(&self) -> Option<Vec<u32>> {
        let (mut low, mut high) = (0, u64::MAX);
        while low < high {
            let middle = low.midpoint(high);
            if self.within(middle).is_some() { high = middle } else { low = middle + 1 }
        }
        self.within(high)
    }

    /// Makes each share as long as `most` allows.
    fn within(&self, most: u64) -> Option<Vec<u32>> {
        let mut shares = Vec::new();
        for share in 0..self.count {
            let (mut cost, mut weight, mut end) = (0u64, 0u64, shares.len());
            for op in shares.len()..self.costs.len() {
                (cost, weight) =
                    (cost.saturating_add(self.costs[op]), weight.saturating_add(self.weights[op]));
                if cost > most || weight > self.limit {
                    break;
                }
                if cost.saturating_add(self.tolls[op]) <= most {
                    end = op + 1;
                }
            }
            if end == shares.len() {
                break;
            }
            shares.resize(end, share);
        }
        (shares.len() == self.costs.len()).then_some(shares)
    }
}
