//! What a rewrite does to the weights. A piece may need its own copy of them, padded or in another form.

use ir_core::{OpId, TensorId};
use rustc_hash::FxHashMap;

use super::Planned;
use super::emit::Origins;
use super::menu::Segment;
use super::sketch::Sketch;
use crate::Weight;

/// The weights may grow by one part in this many, of themselves or of the arena, if the arena shrinks by more.
const TOLERATED: usize = 8;

/// One form of a weight that a plan holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldWeight {
    /// Its [`Weight::root`].
    pub root: TensorId,
    /// The first step that reads it.
    pub step: OpId,
    /// Its size in that form.
    pub bytes: usize,
}

impl HeldWeight {
    /// So many bytes, made from `root` for `step`.
    pub fn new(root: TensorId, step: OpId, bytes: usize) -> Self {
        Self { root, step, bytes }
    }
}

/// The plan that others are compared with.
#[derive(Clone)]
pub(super) struct Reference {
    bytes: usize,
    weight_bytes: usize,
    by_root: FxHashMap<TensorId, usize>,
}

impl Reference {
    pub(super) fn new<T>(planned: &Planned<T>) -> Self {
        let mut by_root = FxHashMap::<_, usize>::default();
        for held in &planned.weights {
            *by_root.entry(held.root).or_default() += held.bytes;
        }
        Self { bytes: planned.bytes, weight_bytes: planned.weight_bytes(), by_root }
    }

    /// The bytes that a plan adds to the weights, or none if they are few.
    pub(super) fn excess<T>(&self, planned: &Planned<T>) -> usize {
        let added = planned.weight_bytes().saturating_sub(self.weight_bytes);
        let saved = self.bytes.saturating_sub(planned.bytes);
        if added > saved.min(self.weight_bytes.max(planned.bytes) / TOLERATED) { added } else { 0 }
    }

    /// The chains that add the most to the weights, each with an op whose weights it changes.
    pub(super) fn culprits<T>(
        &self,
        sketch: &Sketch,
        segments: &[Segment],
        planned: &Planned<T>,
        origins: &Origins,
    ) -> Vec<(Segment, OpId)> {
        let new = Self::new(planned);
        // A small slice of a constant is a constant of its own, so only its reader tells where it came from.
        let mut added = vec![0; sketch.units.len()];
        for held in planned.weights.iter().filter(|held| !self.by_root.contains_key(&held.root)) {
            if let Some(first) = origins.of(planned.graph[held.step].priority()) {
                added[first] += held.bytes as isize;
            }
        }
        let change = |tensor: TensorId| {
            let root = Weight::of(&sketch.graph, tensor)?.root;
            Some(*new.by_root.get(&root).unwrap_or(&0) as isize - *self.by_root.get(&root)? as isize)
        };
        let growth = |segment: &Segment| {
            let changes = sketch.units[segment.first..=segment.last].iter().map(|unit| {
                let inputs = unit.ops.iter().flat_map(|&op| sketch.graph[op].inputs());
                (inputs.filter_map(|&input| change(input)).sum::<isize>(), unit.lead)
            });
            let (_, op) = changes.clone().max_by_key(|&(bytes, _)| bytes.abs())?;
            Some((added[segment.first] + changes.map(|(bytes, _)| bytes).sum::<isize>(), *segment, op))
        };
        let chains: Vec<_> =
            segments.iter().filter(|segment| segment.seed.is_some()).filter_map(growth).collect();
        let most = chains.iter().map(|&(bytes, ..)| bytes).max().unwrap_or(0);
        chains
            .into_iter()
            .filter(|&(bytes, ..)| bytes > most / 4)
            .map(|(_, segment, op)| (segment, op))
            .collect()
    }
}
