//! What is known of a chain holds for every chain like it, so a layer that repeats is worked out once.

use std::hash::{Hash, Hasher};

use ir_core::TensorId;
use rustc_hash::{FxHashMap, FxHasher};

use super::chain::{Direction, Seed};
use super::estimate::Cost;
use super::sketch::Sketch;

/// The cost of a seed's chain at each length in turn.
#[derive(Debug)]
pub(super) struct Growth {
    pub(super) costs: Vec<Cost>,
    /// Whether it could grow no further, and was not just given up as too dear.
    pub(super) is_complete: bool,
}

/// Growths, by the units that they looked at. Two that are wrongly taken for alike only make a poor estimate.
#[derive(Debug, Default)]
pub(super) struct Repeats(FxHashMap<(u64, Direction, usize), Vec<(u64, Growth)>>);

/// For one unit, a hash of each run of units that ends in it, from the shortest.
pub(super) struct Runs(Vec<u64>);

impl Runs {
    pub(super) fn new(fingerprints: &[u64], last: usize, most_units: usize) -> Self {
        let hashes =
            fingerprints[..=last].iter().rev().take(most_units).scan(FxHasher::default(), |all, one| {
                all.write_u64(*one);
                Some(all.finish())
            });
        Self(hashes.collect())
    }

    /// The run that a growth depends on: its own units, and the one that stopped it.
    fn behind(&self, growth: &Growth) -> u64 {
        self.0[growth.costs.len().min(self.0.len() - 1)]
    }

    fn key(&self, seed: Seed) -> (u64, Direction, usize) {
        (self.0[0], seed.direction, seed.step)
    }
}

impl Repeats {
    /// A known growth of a seed like this one that goes far enough, or else the one that `grow` works out.
    pub(super) fn growth(
        &mut self,
        runs: &Runs,
        seed: Seed,
        is_too_dear: impl Fn(&Cost) -> bool,
        grow: impl FnOnce() -> Growth,
    ) -> &Growth {
        let alike = self.0.entry(runs.key(seed)).or_default();
        let serves = |(run, growth): &(u64, Growth)| {
            *run == runs.behind(growth)
                && (growth.is_complete || growth.costs.last().is_some_and(&is_too_dear))
        };
        let position = alike.iter().position(serves).unwrap_or_else(|| {
            let growth = grow();
            alike.push((runs.behind(&growth), growth));
            alike.len() - 1
        });
        &alike[position].1
    }
}

/// For each unit, a hash of all that a chain of up to `most_units` can see of it. Other units count by their distance.
pub(super) fn fingerprints(sketch: &Sketch, most_units: usize) -> Vec<u64> {
    let graph = &sketch.graph;
    let mut positions = vec![0; graph.op_bound()];
    for unit in &sketch.units {
        unit.ops.iter().enumerate().for_each(|(position, op)| positions[op.index()] = position);
    }
    let fingerprint = |number: usize| {
        let (unit, mut hasher) = (&sketch.units[number], FxHasher::default());
        let near =
            |other: Option<usize>| other.map(|other| other.abs_diff(number)).filter(|&far| far < most_units);
        let describe = |tensor: TensorId| {
            let (fate, made) = (&sketch.fates[tensor.index()], near(sketch.made(tensor)));
            let producer = made.and(graph[tensor].producer()).map(|op| positions[op.index()]);
            (graph[tensor].ty(), fate.bytes, &fate.layout, made, producer, near(sketch.last_needed(tensor)))
        };
        (positions[unit.lead.index()], unit.scratch, unit.is_fixed).hash(&mut hasher);
        for node in unit.ops.iter().map(|&op| &graph[op]) {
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
    (0..sketch.units.len()).map(fingerprint).collect()
}
