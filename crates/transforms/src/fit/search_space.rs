//! Variants of a graph that rematerialise more and more, each with its own candidate splits.

use std::collections::VecDeque;

use ir_core::OpId;

use super::cost_cache::CostCache;
use super::costs::Costs;
use super::limits::SearchLimits;
use super::profile::MemoryProfile;
use super::remat::{History, Variant};
use super::report::{Rewrite, RewriteKind};
use super::splits::{Caches, SplitCandidates, total_cycles};
use super::tiling::{Segment, TileAxis, Tiling};
use crate::Error;

/// The variants together may do this many times the work that one may.
const TOTAL_WORK: usize = 3;
/// Each further target of an open-ended list, as a share of the one before.
const NEXT_TARGET: f64 = 0.6;

#[derive(Default)]
pub(super) struct SearchSpace(Vec<(Variant, SplitCandidates)>);

/// The peaks that the variants try to reach by rematerialising.
pub(super) struct RematTargets {
    /// Descending.
    pub(super) peaks: Vec<usize>,
    /// Whether lower ones follow for as long as the last is met, as it is in a deep model.
    pub(super) is_open_ended: bool,
}

/// The highest peak that is of any use. A variant that no split could bring within it is left out.
#[derive(Clone, Copy)]
pub(super) enum PeakLimit {
    Bytes(usize),
    /// The lowest peak of any variant without splits.
    BestUnsplit,
    None,
}

/// One variant, split in one way.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    variant: usize,
    pub(super) segments: Vec<Segment>,
    /// The time that it adds.
    cycles: u64,
}

/// Identifies the graph that a choice gives, among all the search spaces of one profile.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ChoiceKey(History, Vec<(usize, Option<Tiling>)>);

impl Choice {
    /// Its estimated peak.
    pub(super) fn peak(&self) -> usize {
        self.segments.iter().map(|segment| segment.peak).max().unwrap_or(0)
    }

    pub(super) fn has_same_rewrites(&self, other: &Self) -> bool {
        let chain = |segment: &Segment| (segment.first, segment.tiling);
        self.variant == other.variant && self.segments.iter().map(chain).eq(other.segments.iter().map(chain))
    }
}

impl SearchSpace {
    /// The first variant rematerialises nothing, and each other aims at one of the targets.
    pub(super) fn new(
        profile: &MemoryProfile,
        limits: &SearchLimits,
        targets: RematTargets,
        peak_limit: PeakLimit,
        costs: &Costs<'_>,
        shared: Option<&mut CostCache>,
    ) -> Result<Self, Error> {
        let mut variants = vec![Variant::new(profile.clone())];
        let mut pending = VecDeque::from(targets.peaks);
        while let Some(&target) = pending.front() {
            let last = &variants[variants.len() - 1];
            // One long skip connection may be the only obstacle, so the first rewrite is tried alone.
            let max_rewrites = if last.rewrites.is_empty() { 1 } else { usize::MAX };
            let mut next = last.clone();
            next.lower_to(target, max_rewrites, limits, costs)?;
            let (added, peak) = (next.rewrites.len() - last.rewrites.len(), next.profile.peak());
            pending.pop_front_if(|_| added < max_rewrites);
            if targets.is_open_ended && pending.is_empty() && (1..=target).contains(&peak) {
                pending.push_back((target as f64 * NEXT_TARGET) as usize);
            }
            // A variant with no new rewrite replaces the last, since it records how much work is left.
            if added == 0 {
                variants.pop();
            }
            variants.push(next);
            if matches!(peak_limit, PeakLimit::Bytes(bytes) if peak < bytes - bytes / 8) {
                break;
            }
        }
        let peak_limit = match peak_limit {
            PeakLimit::Bytes(bytes) => bytes,
            PeakLimit::None => usize::MAX,
            PeakLimit::BestUnsplit => {
                variants.iter().map(|variant| variant.profile.peak()).min().unwrap_or(0)
            }
        };
        variants.retain(|variant| variant.profile.split_bound(limits.max_chain_steps) <= peak_limit);
        let work = limits.work.min(limits.work * TOTAL_WORK / variants.len().max(1));
        let mut caches = Caches { local: CostCache::default(), shared };
        let with_splits = |variant: Variant| {
            // No choice gets below the bound, so a step that is well under it needs no split.
            let bound = variant.profile.split_bound(limits.max_chain_steps);
            let floor = limits.floor.max(bound - bound / 8);
            let limits =
                SearchLimits { max_cycles: limits.max_cycles - variant.cycles, work, floor, ..*limits };
            let splits = SplitCandidates::new(&variant.profile, &limits, costs, &mut caches);
            (variant, splits)
        };
        Ok(Self(variants.into_iter().map(with_splits).collect()))
    }

    pub(super) fn cheapest(&self, limit: usize) -> Option<Choice> {
        let choices = self.0.iter().enumerate().filter_map(|(number, (variant, splits))| {
            let segments = splits.cheapest(limit)?;
            Some(Choice { variant: number, cycles: variant.cycles + total_cycles(&segments), segments })
        });
        choices.min_by_key(|choice| choice.cycles)
    }

    /// The lowest limit that can be met in so much added time.
    pub(super) fn lowest_limit(&self, cycles: u64) -> usize {
        let limits =
            self.0.iter().map(|(variant, splits)| splits.lowest_limit(cycles.saturating_sub(variant.cycles)));
        limits.min().unwrap_or(0)
    }

    /// Removes the chains that tile each of these ops as its segment does, or about as finely.
    pub(super) fn remove_similar(&mut self, chains: &[(Segment, OpId)]) {
        for (Variant { profile, .. }, splits) in &mut self.0 {
            for (segment, op) in chains.iter().filter(|(_, op)| op.index() < profile.op_bound()) {
                if let Some((step, tiling)) = profile.step_of(*op).zip(segment.tiling) {
                    splits.remove_similar(step, tiling);
                }
            }
        }
    }

    pub(super) fn profile(&self, choice: &Choice) -> &MemoryProfile {
        &self.0[choice.variant].0.profile
    }

    pub(super) fn key(&self, choice: &Choice) -> ChoiceKey {
        let chains = choice.segments.iter().map(|segment| (segment.first, segment.tiling));
        ChoiceKey(self.0[choice.variant].0.history.clone(), chains.collect())
    }

    /// Corrects the estimates of a choice's segments, given the measured peak of each by its first step.
    pub(super) fn correct(&mut self, choice: &Choice, peaks: &[usize]) {
        for segment in &choice.segments {
            self.splits_mut(choice).correct(segment, peaks[segment.first]);
        }
    }

    pub(super) fn splits_mut(&mut self, choice: &Choice) -> &mut SplitCandidates {
        &mut self.0[choice.variant].1
    }

    /// A choice as it is reported, given the time of the graph with no rewrite.
    pub(super) fn rewrites(&self, choice: &Choice, whole_cycles: u64) -> Vec<Rewrite> {
        let Variant { profile, rewrites, .. } = &self.0[choice.variant].0;
        let share = |cycles: u64| cycles as f64 / whole_cycles as f64;
        let split = |segment: &Segment| {
            let tiles = segment.tiling?.tiles();
            let kind = match segment.tiling?.axis {
                TileAxis::Result(axis) => RewriteKind::Split { tiles, axis },
                TileAxis::Reduction => RewriteKind::Serialised { tiles },
            };
            let steps = &profile.steps[segment.first..=segment.last];
            let nodes = steps.iter().map(|step| profile.graph[step.anchor].name().into()).collect();
            Some(Rewrite { kind, nodes, extra_time: share(segment.cycles) })
        };
        let remats =
            rewrites.iter().map(|(one, cycles)| Rewrite { extra_time: share(*cycles), ..one.clone() });
        choice.segments.iter().filter_map(split).chain(remats).collect()
    }
}
