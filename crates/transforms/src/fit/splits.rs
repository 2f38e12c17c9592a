//! The candidate splits of one profile, and the cheapest set of them that stays under a memory limit.

use std::cmp::Reverse;

use super::chain::Chain;
use super::cost_cache::{ChainCosts, CostCache, SuffixHashes, fingerprints};
use super::costs::Costs;
use super::estimate::{Cost, Estimate, SAMPLED_TILES};
use super::limits::SearchLimits;
use super::profile::MemoryProfile;
use super::tiling::{Segment, TileAxis, Tiling};

/// Tiles longer than this are a multiple of it, which suits vectors and Winograd's patches.
const TILE_MULTIPLE: usize = 4;
/// The chain that lowers a peak usually ends within so many steps after it.
const NEAR_STEPS: usize = 3;

/// The two levels at which the costs of chains are cached.
pub(super) struct Caches<'a> {
    /// For one search space. Only a miss here counts as [work](SearchLimits::work).
    pub(super) local: CostCache,
    /// For a sequence of search spaces. It saves time, but does not let a search go further.
    pub(super) shared: Option<&'a mut CostCache>,
}

#[derive(Debug)]
pub(super) struct SplitCandidates {
    /// By their last step.
    segments: Vec<Vec<Segment>>,
    max_chain_steps: usize,
}

impl SplitCandidates {
    pub(super) fn new(
        profile: &MemoryProfile,
        limits: &SearchLimits,
        costs: &Costs<'_>,
        caches: &mut Caches<'_>,
    ) -> Self {
        let whole = |(last, &peak)| vec![Segment { first: last, last, tiling: None, peak, cycles: 0 }];
        let segments = profile.live_during.iter().enumerate().map(whole).collect();
        let (highest, max_chain_steps) = (profile.peak(), limits.max_chain_steps);
        let mut candidates = Self { segments, max_chain_steps };

        let (mut work, fingerprints) = (0, fingerprints(profile, max_chain_steps));
        let mut chain = Chain::empty(profile, costs);
        let is_too_expensive = |cost: &Cost| cost.cycles > limits.max_cycles || cost.transient >= highest;
        for (last, hot) in roots(profile, limits) {
            let hashes = SuffixHashes::new(&fingerprints, last, max_chain_steps);
            for tiling in tilings(profile, last, limits) {
                let mut estimate = || estimate(&mut chain, tiling, max_chain_steps, is_too_expensive);
                let found = caches.local.get_or_insert_with(&hashes, tiling, is_too_expensive, || {
                    let found = match &mut caches.shared {
                        None => estimate(),
                        Some(shared) => shared
                            .get_or_insert_with(&hashes, tiling, is_too_expensive, estimate)
                            .truncated(is_too_expensive),
                    };
                    work += found.by_length.len();
                    found
                });
                let affordable = found.by_length.iter().take_while(|cost| !is_too_expensive(cost));
                let segments = (0..=last).rev().zip(affordable).map(|(first, cost)| {
                    let peak = cost.peak(profile, first, last);
                    Segment { first, last, tiling: Some(tiling), peak, cycles: cost.cycles }
                });
                candidates.segments[last]
                    .extend(segments.filter(|own| own.first <= hot && own.peak < highest));
                if work >= limits.work {
                    return candidates;
                }
            }
        }
        candidates
    }

    /// The segments that cover every step in the least time, with no peak above the limit: a shortest path.
    pub(super) fn cheapest(&self, limit: usize) -> Option<Vec<Segment>> {
        // For each number of steps, the least time to cover them and the last segment of that cover.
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

    /// Raises a segment's estimate to its measured peak. Its other tile sizes are likely to be off by as much.
    pub(super) fn correct(&mut self, tried: &Segment, peak: usize) {
        let axis = |segment: &Segment| segment.tiling.map(|tiling| tiling.axis);
        let is_alike = |segment: &&mut Segment| (segment.first, axis(segment)) == (tried.first, axis(tried));
        let error = peak.saturating_sub(tried.peak);
        self.segments[tried.last].iter_mut().filter(is_alike).for_each(|segment| segment.peak += error);
    }

    /// Removes the chains through a step that have this tiling's axis, and over half as many tiles.
    pub(super) fn remove_similar(&mut self, step: usize, tiling: Tiling) {
        let is_alike = |own: Tiling| own.axis == tiling.axis && 2 * own.tiles() > tiling.tiles();
        for segments in self.segments[step..].iter_mut().take(self.max_chain_steps) {
            segments.retain(|segment| segment.first > step || !segment.tiling.is_some_and(is_alike));
        }
    }

    /// Removes a chain whose later tiles cannot be cut, and the chains that extend it.
    pub(super) fn remove(&mut self, tried: &Segment) {
        self.segments[tried.last]
            .retain(|segment| segment.tiling != tried.tiling || segment.first > tried.first);
    }
}

pub(super) fn total_cycles(choice: &[Segment]) -> u64 {
    choice.iter().map(|segment| segment.cycles).sum()
}

/// Each step that could end a useful chain, with the nearest step above the floor, which the chain must reach.
///
/// Those near the highest peaks come first, in case the work runs out.
fn roots(profile: &MemoryProfile, limits: &SearchLimits) -> Vec<(usize, usize)> {
    let (highest, during) = (profile.peak(), &profile.live_during);
    let hot =
        |last: usize| (0..=last).rev().take(limits.max_chain_steps).find(|&step| during[step] > limits.floor);
    let lower = (0..profile.steps.len()).filter(|&last| profile.live_before[last + 1] < highest);
    let mut roots: Vec<_> = lower.filter_map(|last| Some((last, hot(last)?))).collect();
    roots.sort_by_key(|&(last, _)| Reverse(during[last.saturating_sub(NEAR_STEPS)..=last].iter().max()));
    roots
}

/// Grows a tiling's chain until it is too expensive, or can grow no further.
fn estimate(
    chain: &mut Chain<'_>,
    tiling: Tiling,
    max_steps: usize,
    is_too_expensive: impl Fn(&Cost) -> bool,
) -> ChainCosts {
    let (mut estimate, mut by_length) = (Estimate::default(), Vec::new());
    let mut is_valid = chain.start(tiling, SAMPLED_TILES).is_some();
    while is_valid {
        let cost = estimate.update(chain);
        by_length.push(cost);
        if is_too_expensive(&cost) {
            return ChainCosts { by_length, is_complete: false };
        }
        is_valid = by_length.len() < max_steps && chain.grow().is_some();
    }
    ChainCosts { by_length, is_complete: true }
}

/// The ways to tile one step.
fn tilings(profile: &MemoryProfile, root: usize, limits: &SearchLimits) -> Vec<Tiling> {
    let (graph, step) = (&profile.graph, &profile.steps[root]);
    let result = step.ops.last().and_then(|&op| graph[op].outputs().first());
    let lens = result.into_iter().flat_map(|&result| graph[result].shape().iter().copied());
    let reduction = profile.tiler(step.anchor).reduction_axes(graph, step.anchor);
    let reduced = reduction.map(|axes| crate::reduction::parts(graph, step.anchor, axes));

    let mut tilings = Vec::new();
    for (axis, len) in
        (0..).map(TileAxis::Result).zip(lens).chain(reduced.map(|len| (TileAxis::Reduction, len)))
    {
        let rounded =
            |len: usize| if len > TILE_MULTIPLE { len.next_multiple_of(TILE_MULTIPLE) } else { len };
        let even =
            limits.tile_counts.iter().filter(|&&count| len.is_multiple_of(count)).map(|count| len / count);
        let tile_lens = limits.tile_counts.iter().map(|&count| rounded(len.div_ceil(count))).chain(even);
        let mut tile_lens: Vec<_> = tile_lens.filter(|tile_len| (1..len).contains(tile_len)).collect();
        tile_lens.sort_unstable();
        tile_lens.dedup();
        tilings.extend(tile_lens.into_iter().rev().map(|tile_len| Tiling { root, axis, len, tile_len }));
    }
    tilings
}
