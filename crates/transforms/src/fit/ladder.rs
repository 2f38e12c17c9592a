//! Versions of a graph that recompute more and more, each with its own menu of splits.

use std::collections::VecDeque;

use ir_core::OpId;

use super::CostModel;
use super::menu::{Menu, Reach, Segment, total_cycles};
use super::recompute::Recomputed;
use super::repeats::Repeats;
use super::sketch::Sketch;
use crate::Error;

/// All versions together get the work of so many menus.
const FULL_MENUS: usize = 3;
/// Each further target of a ladder that goes as low as it can, as a share of the last.
const FURTHER: f64 = 0.6;

#[derive(Default)]
pub(super) struct Ladder(Vec<(Recomputed, Menu)>);

/// The peaks that the versions try to stay under.
pub(super) struct Targets {
    /// Descending.
    pub(super) sizes: Vec<usize>,
    /// Whether lower ones follow for as long as the last is met, as it is in a deep model.
    pub(super) is_open_ended: bool,
}

/// The most bytes that a choice may be wanted for.
#[derive(Clone, Copy)]
pub(super) enum Ceiling {
    Bytes(usize),
    /// What the best version needs with no split at all.
    Lowest,
    /// Choices of every size are wanted.
    None,
}

/// One version, split in one way.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    rung: usize,
    pub(super) segments: Vec<Segment>,
    /// The time that it adds.
    pub(super) cycles: u64,
}

impl Choice {
    /// The most bytes that it was thought to need.
    pub(super) fn peak(&self) -> usize {
        self.segments.iter().map(|segment| segment.peak).max().unwrap_or(0)
    }

    pub(super) fn rewrites_like(&self, other: &Self) -> bool {
        let chains =
            |choice: &Self| choice.segments.iter().map(|own| (own.first, own.seed)).collect::<Vec<_>>();
        self.rung == other.rung && chains(self) == chains(other)
    }
}

impl Ladder {
    /// The first version recomputes nothing. Each other tries to stay under one of `targets`.
    /// Those that no chain could bring within the `ceiling` are left out.
    pub(super) fn new(
        sketch: &Sketch,
        reach: &Reach,
        targets: Targets,
        ceiling: Ceiling,
        clock: &dyn CostModel,
    ) -> Result<Self, Error> {
        let mut versions = vec![Recomputed::none(sketch.clone())];
        let mut pending = VecDeque::from(targets.sizes);
        while let Some(&target) = pending.front() {
            let last = &versions[versions.len() - 1];
            // One long skip connection may be all that is in the way, so the first move is tried alone.
            let most_moves = if last.rewrites.is_empty() { 1 } else { usize::MAX };
            let mut next = last.clone();
            next.lower_to(target, most_moves, reach, clock)?;
            let added = next.rewrites.len() - last.rewrites.len();
            pending.pop_front_if(|_| added < most_moves);
            if targets.is_open_ended && pending.is_empty() && (1..=target).contains(&next.sketch.highest()) {
                pending.push_back((target as f64 * FURTHER) as usize);
            }
            let is_enough =
                matches!(ceiling, Ceiling::Bytes(bytes) if next.sketch.highest() < bytes - bytes / 8);
            // One with no new move takes the last one's place, since it knows how much work is left.
            if added == 0 {
                versions.pop();
            }
            versions.push(next);
            if is_enough {
                break;
            }
        }
        let ceiling = match ceiling {
            Ceiling::Bytes(bytes) => bytes,
            Ceiling::None => usize::MAX,
            Ceiling::Lowest => versions.iter().map(|version| version.sketch.highest()).min().unwrap_or(0),
        };
        versions.retain(|version| version.sketch.lowest_with_chains_of(reach.most_units) <= ceiling);
        let work = reach.work.min(reach.work * FULL_MENUS / versions.len().max(1));
        let mut repeats = Repeats::default();
        let with_menu = |version: Recomputed| {
            // No choice gets below what waits between chains, so what is well under that needs no split.
            let waiting = version.sketch.lowest_with_chains_of(reach.most_units);
            let floor = reach.floor.max(waiting - waiting / 8);
            let reach = Reach { most_cycles: reach.most_cycles - version.cycles, work, floor, ..*reach };
            let menu = Menu::new(&version.sketch, &reach, clock, &mut repeats);
            (version, menu)
        };
        Ok(Self(versions.into_iter().map(with_menu).collect()))
    }

    pub(super) fn cheapest(&self, limit: usize) -> Option<Choice> {
        let choices = self.0.iter().enumerate().filter_map(|(rung, (recomputed, menu))| {
            let segments = menu.cheapest(limit)?;
            Some(Choice { rung, cycles: recomputed.cycles + total_cycles(&segments), segments })
        });
        choices.min_by_key(|choice| choice.cycles)
    }

    /// The lowest limit that can be met in so much added time.
    pub(super) fn lowest_limit(&self, cycles: u64) -> usize {
        let limits = self
            .0
            .iter()
            .map(|(recomputed, menu)| menu.lowest_limit(cycles.saturating_sub(recomputed.cycles)));
        limits.min().unwrap_or(0)
    }

    /// Drops the chains that cut each of these ops as its segment does, or about as finely.
    pub(super) fn avoid(&mut self, culprits: &[(Segment, OpId)]) {
        for (Recomputed { sketch, .. }, menu) in &mut self.0 {
            for (segment, op) in culprits.iter().filter(|(_, op)| op.index() < sketch.op_bound()) {
                if let Some((unit, seed)) = sketch.unit_of(*op).zip(segment.seed) {
                    menu.avoid(unit, seed);
                }
            }
        }
    }

    pub(super) fn recomputed(&self, choice: &Choice) -> &Recomputed {
        &self.0[choice.rung].0
    }

    pub(super) fn menu(&mut self, choice: &Choice) -> &mut Menu {
        &mut self.0[choice.rung].1
    }
}
