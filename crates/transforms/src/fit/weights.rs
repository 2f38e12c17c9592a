//! What a rewrite does to the weights. A tile may need its own copy of them, padded or in another form.

use ir_core::{OpId, TensorId};
use rustc_hash::FxHashMap;

use super::emit::PriorityMap;
use super::planner::AnyPlan;
use super::profile::MemoryProfile;
use super::tiling::Segment;
use crate::Weight;

/// The weights may grow by 1/N of themselves or of the arena, if the arena shrinks by more.
const TOLERATED: usize = 8;

/// The sizes of the plan that others are compared with.
#[derive(Clone)]
pub(super) struct WeightBaseline {
    bytes: usize,
    weight_bytes: usize,
    by_root: FxHashMap<TensorId, usize>,
}

impl WeightBaseline {
    pub(super) fn new(planned: &AnyPlan) -> Self {
        let mut by_root = FxHashMap::<_, usize>::default();
        for held in &planned.weights {
            *by_root.entry(held.root).or_default() += held.bytes;
        }
        Self { bytes: planned.bytes, weight_bytes: planned.weight_bytes(), by_root }
    }

    /// The bytes that a plan adds to the weights, or zero if that is tolerable.
    pub(super) fn excess(&self, planned: &AnyPlan) -> usize {
        let added = planned.weight_bytes().saturating_sub(self.weight_bytes);
        let saved = self.bytes.saturating_sub(planned.bytes);
        if added > saved.min(self.weight_bytes.max(planned.bytes) / TOLERATED) { added } else { 0 }
    }

    /// The chains that add the most to the weights, each with an op whose weights it changes.
    pub(super) fn worst_chains(
        &self,
        profile: &MemoryProfile,
        segments: &[Segment],
        planned: &AnyPlan,
        priorities: &PriorityMap,
    ) -> Vec<(Segment, OpId)> {
        let new = Self::new(planned);
        // A small slice of a constant is a constant of its own, so only its reader tells where it came from.
        let mut added = vec![0; profile.steps.len()];
        for held in planned.weights.iter().filter(|held| !self.by_root.contains_key(&held.root)) {
            if let Some(first) = priorities.segment_of(planned.graph[held.step].priority()) {
                added[first] += held.bytes as isize;
            }
        }
        let change = |tensor: TensorId| {
            let root = Weight::of(&profile.graph, tensor)?.root;
            Some(*new.by_root.get(&root).unwrap_or(&0) as isize - *self.by_root.get(&root)? as isize)
        };
        let growth = |segment: &Segment| {
            let changes = profile.steps[segment.first..=segment.last].iter().map(|step| {
                let inputs = step.ops.iter().flat_map(|&op| profile.graph[op].inputs());
                (inputs.filter_map(|&input| change(input)).sum::<isize>(), step.anchor)
            });
            let (_, op) = changes.clone().max_by_key(|&(bytes, _)| bytes.abs())?;
            Some((added[segment.first] + changes.map(|(bytes, _)| bytes).sum::<isize>(), *segment, op))
        };
        let chains: Vec<_> =
            segments.iter().filter(|segment| segment.tiling.is_some()).filter_map(growth).collect();
        let most = chains.iter().map(|&(bytes, ..)| bytes).max().unwrap_or(0);
        chains
            .into_iter()
            .filter(|&(bytes, ..)| bytes > most / 4)
            .map(|(_, segment, op)| (segment, op))
            .collect()
    }
}
