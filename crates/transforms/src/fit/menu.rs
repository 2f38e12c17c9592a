//! Every way to split each run of steps, and the cheapest choice among them that stays under a limit.

use std::cmp::Reverse;

use super::CostModel;
use super::chain::{Chain, Direction, Seed};
use super::estimate::{Cost, Estimate, SAMPLED_PIECES};
use super::repeats::{Growth, Repeats, Runs, fingerprints};
use super::sketch::Sketch;

/// Pieces longer than this are a multiple of it, which suits vectors and Winograd's patches.
const GRAIN: usize = 4;
/// How many units after a peak the chain that takes it in usually ends.
const NEAR: usize = 3;

/// The longest chain that any search looks for.
pub(super) const MOST_UNITS: usize = 48;

/// How widely chains are looked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reach {
    pub(super) most_units: usize,
    pub(super) piece_counts: &'static [usize],
    /// A unit that needs no more than this is no reason to split.
    pub(super) floor: usize,
    pub(super) most_cycles: u64,
    /// The units that may be cut in all, over every chain that is tried. One like an earlier chain is free.
    pub(super) work: usize,
}

/// A way to run the units from `first` to `last`: as a chain or, for one unit, as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub(super) first: usize,
    pub(super) last: usize,
    pub(super) seed: Option<Seed>,
    pub(super) peak: usize,
    pub(super) cycles: u64,
}

#[derive(Debug)]
pub(super) struct Menu {
    /// By their last unit.
    segments: Vec<Vec<Segment>>,
    most_units: usize,
}

impl Menu {
    pub(super) fn new(sketch: &Sketch, reach: &Reach, clock: &dyn CostModel, repeats: &mut Repeats) -> Self {
        let whole = |(last, &peak)| vec![Segment { first: last, last, seed: None, peak, cycles: 0 }];
        let mut menu: Vec<_> = sketch.during.iter().enumerate().map(whole).collect();
        let highest = sketch.highest();
        // Each possible end of a chain, with the nearest unit that gives a reason for one.
        let mut ends: Vec<_> = (0..sketch.units.len())
            .filter(|&last| sketch.between[last + 1] < highest)
            .filter_map(|last| {
                let hot = (0..=last)
                    .rev()
                    .take(reach.most_units)
                    .find(|&unit| sketch.during[unit] > reach.floor)?;
                Some((last, hot))
            })
            .collect();
        // If the work runs out, it is the lowest peaks that go without.
        let height = |last: usize| sketch.during[last.saturating_sub(NEAR)..=last].iter().max();
        ends.sort_by_key(|&(last, _)| Reverse(height(last)));
        let (mut work, fingerprints) = (0, fingerprints(sketch, reach.most_units));
        let is_too_dear = |cost: &Cost| cost.cycles > reach.most_cycles || cost.transient >= highest;
        for (last, hot) in ends {
            let runs = Runs::new(&fingerprints, last, reach.most_units);
            for seed in seeds(sketch, last, reach) {
                let growth = repeats.growth(&runs, seed, is_too_dear, || {
                    let growth = grow(sketch, seed, reach.most_units, is_too_dear, clock);
                    work += growth.costs.len();
                    growth
                });
                let costs = growth.costs.iter().take_while(|cost| !is_too_dear(cost));
                let segments = (0..=last).rev().zip(costs).map(|(first, cost)| {
                    let peak = cost.peak(sketch, first, last);
                    Segment { first, last, seed: Some(seed), peak, cycles: cost.cycles }
                });
                menu[last].extend(segments.filter(|segment| segment.first <= hot && segment.peak < highest));
                if work >= reach.work {
                    return Self { segments: menu, most_units: reach.most_units };
                }
            }
        }
        Self { segments: menu, most_units: reach.most_units }
    }

    /// The segments that cover every unit in the least time, with none above the limit.
    pub(super) fn cheapest(&self, limit: usize) -> Option<Vec<Segment>> {
        let mut best: Vec<Option<(u64, Option<&Segment>)>> = vec![Some((0, None))];
        for segments in &self.segments {
            let fitting = segments.iter().filter(|segment| segment.peak <= limit);
            let totals =
                fitting.filter_map(|segment| Some((best[segment.first]?.0 + segment.cycles, Some(segment))));
            best.push(totals.min_by_key(|&(cycles, _)| cycles));
        }
        let last = best[self.segments.len()]?.1;
        let backwards = std::iter::successors(last, |segment| best[segment.first]?.1);
        let mut choice: Vec<_> = backwards.copied().collect();
        choice.reverse();
        Some(choice)
    }

    /// The lowest limit that can be met in so much added time.
    pub(super) fn lowest_limit(&self, cycles: u64) -> usize {
        let mut peaks: Vec<_> = self.segments.iter().flatten().map(|segment| segment.peak).collect();
        peaks.sort_unstable();
        peaks.dedup();
        let is_too_low =
            |&limit: &usize| self.cheapest(limit).is_none_or(|choice| total_cycles(&choice) > cycles);
        peaks.get(peaks.partition_point(is_too_low)).copied().unwrap_or(0)
    }

    /// Notes that a segment needed more than was thought. So, most likely, do the others like it.
    pub(super) fn correct(&mut self, tried: &Segment, peak: usize) {
        let direction = |segment: &Segment| segment.seed.map(|seed| seed.direction);
        let alike =
            |segment: &&mut Segment| (segment.first, direction(segment)) == (tried.first, direction(tried));
        let error = peak.saturating_sub(tried.peak);
        self.segments[tried.last].iter_mut().filter(alike).for_each(|segment| segment.peak += error);
    }

    /// Drops the chains through a unit that go in a seed's direction, in over half as many pieces.
    pub(super) fn avoid(&mut self, unit: usize, seed: Seed) {
        let is_alike = |own: Seed| own.direction == seed.direction && 2 * own.pieces() > seed.pieces();
        for segments in self.segments[unit..].iter_mut().take(self.most_units) {
            segments.retain(|segment| segment.first > unit || !segment.seed.is_some_and(is_alike));
        }
    }

    /// Drops a chain whose later pieces turned out not to be possible.
    pub(super) fn strike(&mut self, tried: &Segment) {
        self.segments[tried.last].retain(|segment| segment.seed != tried.seed || segment.first > tried.first);
    }
}

pub(super) fn total_cycles(choice: &[Segment]) -> u64 {
    choice.iter().map(|segment| segment.cycles).sum()
}

/// Grows a seed's chain until it is too dear, or can grow no further.
fn grow(
    sketch: &Sketch,
    seed: Seed,
    most_units: usize,
    is_too_dear: impl Fn(&Cost) -> bool,
    clock: &dyn CostModel,
) -> Growth {
    let (mut estimate, mut costs) = (Estimate::default(), Vec::new());
    let mut next = Chain::new(sketch, seed, SAMPLED_PIECES);
    while let Some(chain) = next {
        estimate.update(&chain, clock);
        let cost = estimate.cost(&chain);
        costs.push(cost);
        if is_too_dear(&cost) {
            return Growth { costs, is_complete: false };
        }
        next = Some(chain).filter(|_| costs.len() < most_units).and_then(Chain::grown);
    }
    Growth { costs, is_complete: true }
}

/// The ways to cut one unit.
fn seeds(sketch: &Sketch, unit: usize, reach: &Reach) -> impl Iterator<Item = Seed> {
    let (graph, own) = (&sketch.graph, &sketch.units[unit]);
    let result = own.ops.last().and_then(|&op| graph[op].outputs().first());
    let lens = result.into_iter().flat_map(|&result| graph[result].shape().iter().copied());
    let terms = super::terms::of(graph, own.lead)
        .first()
        .map(|terms| graph[graph[own.lead].inputs()[0]].shape()[terms.axes[0]]);
    let directions = (0..).map(Direction::Axis).zip(lens).chain(terms.map(|len| (Direction::Terms, len)));
    directions.flat_map(move |(direction, len)| {
        let rounded = |step: usize| if step > GRAIN { step.next_multiple_of(GRAIN) } else { step };
        let even =
            reach.piece_counts.iter().filter(|&&count| len.is_multiple_of(count)).map(|count| len / count);
        let steps = reach.piece_counts.iter().map(|&count| rounded(len.div_ceil(count))).chain(even);
        let mut steps: Vec<_> = steps.filter(|step| (1..len).contains(step)).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        steps.into_iter().map(move |step| Seed { unit, direction, len, step })
    })
}
