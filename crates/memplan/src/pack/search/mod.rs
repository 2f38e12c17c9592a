//! A backtracking search for a packing within a capacity, built from the bottom up.
//!
//! Each unplaced item has a lowest offset, and the least of these in a section is its *floor*. A
//! *valley* is a run of equal floors between higher ones. The search takes an item that lies on the
//! floor of some valley, and tries two cases:
//!
//! - It is placed there, and its unplaced neighbours go above it.
//! - It *waits*: something that sticks out of its lifetime has to go under it first. (If all that lay
//!   under it nested in its lifetime, the two could change places, which is the first case.)
//!
//! Where all on a floor wait, they are lifted and the space is lost. A section whose floor and load
//! exceed the capacity is a dead end. Every dead end has a reason, a nogood, by which the search
//! jumps back over the placings that had no part in it. It works first where dead ends have been,
//! and restarts often, with other tastes each time.
//!
//! The idea of filling from the bottom while bounding each section is from M. D. Moffitt's MiniMalloc.
//!
//! The search misses no packing of plain rectangles, with any alignments and pins. With gaps and
//! windows it finds only packings in which no item is slid beneath one placed earlier.

mod backtrack;
mod descent;
mod index;
mod nogood;
mod skyline;
mod strategy;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use super::meter::{Meter, Verdict};
use super::problem::Problem;
use descent::Descent;
use index::Index;
use strategy::{Choice, Strategy};

/// The dead ends that the shortest runs may meet, at least.
const SHORTEST_RUN: u64 = 100;

#[derive(Clone)]
pub(super) struct Search<'a> {
    problem: &'a Problem,
    descent: Descent<'a>,
    strategy: Strategy<'a>,
    runs: u64,
}

impl<'a> Search<'a> {
    /// `None` if the problem is so large that the search would take too much memory.
    pub(super) fn new(problem: &'a Problem) -> Option<Self> {
        let descent = Descent::new(problem, Rc::new(Index::new(problem)?));
        Some(Self { problem, descent, strategy: Strategy::new(problem), runs: 0 })
    }

    /// Searches until the next restart. `capacity` is no less than the lower bound.
    pub(super) fn run(&mut self, capacity: i64, meter: &mut Meter) -> Verdict {
        self.runs += 1;
        let kept = self.strategy.restart(self.descent.depth());
        self.descent.restart(capacity, kept);
        let mut dead_ends = luby(self.runs) * SHORTEST_RUN.max(self.problem.items.len() as u64 / 4);
        while dead_ends > 0 && meter.spend(self.descent.skyline.take_work()) {
            let moved = match self.strategy.choose(&self.descent.skyline, self.descent.ceiling) {
                Choice::Place(item) => self.descent.place(item),
                Choice::Lift(item) => self.descent.lift(item),
                Choice::Finished => return Verdict::Packed(self.descent.offsets.clone()),
            };
            if let Err(dead_end) = moved {
                dead_ends -= 1;
                self.strategy.learn(dead_end, &self.descent.nogood);
                if !self.descent.backtrack() {
                    return Verdict::Exhausted;
                }
            }
        }
        Verdict::Undecided
    }
}

/// 1, 1, 2, 1, 1, 2, 4, ...: each length of run gets the same share of the work.
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}
