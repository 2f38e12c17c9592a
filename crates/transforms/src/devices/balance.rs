//! Cutting a list of ops into even shares.

use ir_core::OpId;
use ops::Graph;
use topocons::{LiveBytes, LiveRange};

use super::Sharding;
use super::order::weight_bytes;
use crate::Weight;

/// A device for each op of `order`, ascending, such that the most expensive share is as cheap as it can be.
///
/// A share costs its cycles and the copying of what it hands on. If there are no cycles, or the weights then
/// fit no device, it costs the bytes of both instead.
pub(super) fn devices(graph: &Graph, order: &[OpId], sharding: &Sharding) -> Vec<u32> {
    let weights: Vec<_> = order.iter().map(|&op| weight_bytes(graph, op) as u64).collect();
    let crossing = crossing_bytes(graph, order);
    let shares = |costs: &[u64], cut_costs: &[u64], limit: u64| {
        Shares { costs, cut_costs, weights: &weights, limit, count: sharding.devices }.best()
    };
    let by_cycles = sharding.cycles.as_ref().and_then(|cycles| {
        let costs: Vec<_> = order.iter().map(|op| cycles.get(op).copied().unwrap_or(0)).collect();
        let cut_costs: Vec<_> =
            crossing.iter().map(|bytes| bytes / sharding.link_bytes_per_cycle.max(1)).collect();
        shares(&costs, &cut_costs, sharding.weight_limit as u64)
    });
    by_cycles.or_else(|| shares(&weights, &crossing, u64::MAX)).unwrap_or_else(|| vec![0; order.len()])
}

/// For each op, the bytes of activations that are live from it to the next.
fn crossing_bytes(graph: &Graph, order: &[OpId]) -> Vec<u64> {
    let mut ranges = vec![LiveRange::default(); graph.tensor_bound()];
    for (position, &op) in order.iter().enumerate() {
        for tensor in graph[op].inputs().iter().chain(graph[op].outputs()) {
            // A graph input arrives on the device of its first reader.
            let range = &mut ranges[tensor.index()];
            if range.span().is_none() { range.add_def(position) } else { range.add_use(position) }
        }
    }
    let activations = graph.tensors().filter(|&(id, _)| Weight::of(graph, id).is_none());
    let spans =
        activations.filter_map(|(id, tensor)| Some((ranges[id.index()].span()?, tensor.ty().byte_len())));
    LiveBytes::across(order.len(), spans).iter().map(|&bytes| bytes as u64).collect()
}

struct Shares<'a> {
    costs: &'a [u64],
    /// What it costs to end a share after each op.
    cut_costs: &'a [u64],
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
                if cost.saturating_add(self.cut_costs[op]) <= most {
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
