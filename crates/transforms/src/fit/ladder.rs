//! Versions of a graph that recompute more and more, each with its own menu of splits.

use super::Clock;
use super::menu::{Menu, Reach, Segment, total_cycles};
use super::recompute::Recomputed;
use super::sketch::Sketch;
use crate::Error;

/// All versions together get the work of so many menus.
const FULL_MENUS: usize = 3;
/// No menu can cover a sketch of more units, so only its highest peaks are looked at.
const LONG: usize = 1000;

#[derive(Default)]
pub(super) struct Ladder(Vec<(Recomputed, Menu)>);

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
    /// The bytes that it was chosen to stay within.
    pub(super) limit: usize,
    /// The time that it adds.
    pub(super) cycles: u64,
}

impl Choice {
    pub(super) fn rewrites_like(&self, other: &Self) -> bool {
        let chains =
            |choice: &Self| choice.segments.iter().map(|own| (own.first, own.seed)).collect::<Vec<_>>();
        self.rung == other.rung && chains(self) == chains(other)
    }
}

impl Ladder {
    /// The first version recomputes nothing. Each other tries to stay under one of `targets`, which descend.
    /// Those that no chain could bring within the `ceiling` are left out.
    pub(super) fn new(
        sketch: &Sketch,
        reach: &Reach,
        targets: &[usize],
        ceiling: Ceiling,
        clock: &dyn Clock,
    ) -> Result<Self, Error> {
        let mut versions = vec![Recomputed::none(sketch.clone())];
        let mut targets = targets.iter().peekable();
        while let Some(&&target) = targets.peek() {
            let last = &versions[versions.len() - 1];
            // One long skip connection may be all that is in the way, so the first move is tried alone.
            let most_moves = if last.moves.is_empty() { 1 } else { usize::MAX };
            let mut next = last.clone();
            next.lower_to(target, most_moves, reach, clock)?;
            let added = next.moves.len() - last.moves.len();
            targets.next_if(|_| added < most_moves);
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
        let work = if sketch.units.len() > LONG { work / 4 } else { work };
        let with_menu = |version: Recomputed| {
            let reach = Reach { most_cycles: reach.most_cycles - version.cycles, work, ..*reach };
            let menu = Menu::new(&version.sketch, &reach, clock);
            (version, menu)
        };
        Ok(Self(versions.into_iter().map(with_menu).collect()))
    }

    /// What making it took, in the units of [`Reach::work`].
    pub(super) fn work(&self) -> usize {
        self.0.iter().map(|(_, menu)| menu.work).sum()
    }

    pub(super) fn cheapest(&self, limit: usize) -> Option<Choice> {
        let choices = self.0.iter().enumerate().filter_map(|(rung, (recomputed, menu))| {
            let segments = menu.cheapest(limit)?;
            Some(Choice { rung, limit, cycles: recomputed.cycles + total_cycles(&segments), segments })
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

    pub(super) fn recomputed(&self, choice: &Choice) -> &Recomputed {
        &self.0[choice.rung].0
    }

    pub(super) fn menu(&mut self, choice: &Choice) -> &mut Menu {
        &mut self.0[choice.rung].1
    }
}
