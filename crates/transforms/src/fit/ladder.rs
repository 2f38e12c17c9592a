//! Versions of a graph that recompute more and more, each with its own menu of splits.

use super::Clock;
use super::menu::{Menu, Reach, Segment, total_cycles};
use super::recompute::Recomputed;
use super::sketch::Sketch;
use crate::Error;

pub(super) struct Ladder(Vec<(Recomputed, Menu)>);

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
    pub(super) fn new(
        sketch: &Sketch,
        reach: &Reach,
        targets: &[usize],
        clock: &dyn Clock,
    ) -> Result<Self, Error> {
        let mut rungs = vec![(Recomputed::none(sketch.clone()), Menu::new(sketch, reach, clock))];
        let mut targets = targets.iter().peekable();
        while let Some(&&target) = targets.peek() {
            let last = &rungs[rungs.len() - 1].0;
            // One long skip connection may be all that is in the way, so the first move is tried alone.
            let most_moves = if last.moves.is_empty() { 1 } else { usize::MAX };
            let mut next = last.clone();
            next.lower_to(target, most_moves, reach, clock)?;
            let added = next.moves.len() - last.moves.len();
            targets.next_if(|_| added < most_moves);
            if added > 0 {
                let reach = Reach { most_cycles: reach.most_cycles - next.cycles, ..*reach };
                let menu = Menu::new(&next.sketch, &reach, clock);
                rungs.push((next, menu));
            }
        }
        Ok(Self(rungs))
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
