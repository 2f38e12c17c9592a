//! The costs of chains, keyed by what their steps look like, so that a layer that repeats is estimated once.

use std::hash::{Hash, Hasher};

use ir_core::TensorId;
use rustc_hash::{FxHashMap, FxHasher};

use super::estimate::Cost;
use super::profile::MemoryProfile;
use super::tiling::{TileAxis, Tiling};

/// The cost of a tiling's chain at each length, from one step up.
#[derive(Debug)]
pub(super) struct ChainCosts {
    pub(super) by_length: Vec<Cost>,
    /// Whether it could grow no further, rather than being abandoned as too expensive.
    pub(super) is_complete: bool,
}

impl ChainCosts {
    /// The costs that growing the chain afresh would give, if it were abandoned by this test.
    pub(super) fn truncated(&self, is_too_expensive: impl Fn(&Cost) -> bool) -> Self {
        match self.by_length.iter().position(is_too_expensive) {
            Some(last) => Self { by_length: self.by_length[..=last].to_vec(), is_complete: false },
            None => Self { by_length: self.by_length.clone(), is_complete: self.is_complete },
        }
    }
}

/// By the root's fingerprint and its tiling, and then by the hash of all the steps. A collision only spoils an estimate.
#[derive(Debug, Default)]
pub(super) struct CostCache(FxHashMap<(u64, TileAxis, usize), Vec<(u64, ChainCosts)>>);

/// A hash of each sequence of steps that ends in one step, from the shortest.
pub(super) struct SuffixHashes(Vec<u64>);

impl SuffixHashes {
    pub(super) fn new(fingerprints: &[u64], last: usize, max_steps: usize) -> Self {
        let hashes =
            fingerprints[..=last].iter().rev().take(max_steps).scan(FxHasher::default(), |all, one| {
                all.write_u64(*one);
                Some(all.finish())
            });
        Self(hashes.collect())
    }

    /// The hash of the steps that some costs depend on: the chain's own, and the one that stopped it.
    fn of(&self, costs: &ChainCosts) -> u64 {
        self.0[costs.by_length.len().min(self.0.len() - 1)]
    }
}

impl CostCache {
    /// The cached costs of an identical chain, if they go far enough, or else those from `estimate`.
    pub(super) fn get_or_insert_with(
        &mut self,
        hashes: &SuffixHashes,
        tiling: Tiling,
        is_too_expensive: impl Fn(&Cost) -> bool,
        estimate: impl FnOnce() -> ChainCosts,
    ) -> &ChainCosts {
        let entries = self.0.entry((hashes.0[0], tiling.axis, tiling.tile_len)).or_default();
        let serves = |(hash, costs): &(u64, ChainCosts)| {
            *hash == hashes.of(costs)
                && (costs.is_complete || costs.by_length.last().is_some_and(&is_too_expensive))
        };
        let position = entries.iter().position(serves).unwrap_or_else(|| {
            let costs = estimate();
            entries.push((hashes.of(&costs), costs));
            entries.len() - 1
        });
        &entries[position].1
    }
}

/// For each step, a hash of all that a chain of up to `max_steps` can see of it. Other steps count by their distance.
pub(super) fn fingerprints(profile: &MemoryProfile, max_steps: usize) -> Vec<u64> {
    let graph = &profile.graph;
    let mut positions = vec![0; graph.op_bound()];
    for step in &profile.steps {
        step.ops.iter().enumerate().for_each(|(position, op)| positions[op.index()] = position);
    }
    let fingerprint = |number: usize| {
        let (step, mut hasher) = (&profile.steps[number], FxHasher::default());
        let near =
            |other: Option<usize>| other.map(|other| other.abs_diff(number)).filter(|&far| far < max_steps);
        let describe = |tensor: TensorId| {
            let (info, def) = (&profile.tensors[tensor.index()], near(profile.def(tensor)));
            let producer = def.and(graph[tensor].producer()).map(|op| positions[op.index()]);
            (graph[tensor].ty(), info.bytes, &info.layout, def, producer, near(profile.last_use(tensor)))
        };
        (positions[step.anchor.index()], step.scratch, step.is_pinned).hash(&mut hasher);
        for node in step.ops.iter().map(|&op| &graph[op]) {
            // No chain takes in a branch or a loop, whose bodies would be slow to hash.
            if !matches!(node.op().kind(), ops::OpKind::Control(_)) {
                node.op().hash(&mut hasher);
            }
            node.inputs().iter().for_each(|&input| describe(input).hash(&mut hasher));
            for &output in node.outputs() {
                (describe(output), graph[output].is_output(), graph[output].consumers().len())
                    .hash(&mut hasher);
            }
        }
        hasher.finish()
    };
    (0..profile.steps.len()).map(fingerprint).collect()
}
