//! The moves that build a packing.

use std::rc::Rc;

use super::index::Index;
use super::nogood::{Assumption, Nogood};
use super::skyline::{Level, Mark, Skyline};
use crate::pack::problem::{Item, Problem};

/// A move has failed, for the reason in [`Descent::nogood`].
#[derive(Clone, Copy)]
pub(super) enum DeadEnd {
    /// What is left in this section does not fit above its floor.
    Overloaded(usize),
    /// An item has no offset left.
    Stranded,
}

#[derive(Clone, Copy)]
pub(super) enum Move {
    /// The item went to its lowest offset. This alone is a guess.
    Place { item: usize },
    /// That failed, so it waits. The reasons start at this index of [`Descent::refutations`].
    Refuse { item: usize, reasons: usize },
    /// The item and those that it waits with went up.
    Lift { item: usize, rise: i64 },
}

/// A rectangle that a waiting item may come to lie on.
#[derive(Clone, Copy)]
pub(super) struct Support {
    pub rectangle: usize,
    /// From the waiting item up to the lowest top that the rectangle can have.
    pub distance: i64,
}

#[derive(Clone)]
pub(super) struct Descent<'a> {
    pub problem: &'a Problem,
    pub index: Rc<Index>,
    pub skyline: Skyline<'a>,
    pub offsets: Vec<i64>,
    capacity: i64,
    /// The capacity, rounded up to the grid as loads are.
    pub ceiling: i64,
    /// Each with the state before it.
    pub moves: Vec<(Mark, Move)>,
    pub nogood: Nogood,
    pub refutations: Vec<Assumption>,
    /// The items of the move at hand, and for a lift their supports.
    pub group: Vec<usize>,
    pub supports: Vec<Support>,
    /// For each item; all false between calls.
    in_group: Vec<bool>,
}

impl<'a> Descent<'a> {
    pub(super) fn new(problem: &'a Problem, index: Rc<Index>) -> Self {
        Self {
            problem,
            skyline: Skyline::new(problem, index.clone()),
            index,
            offsets: vec![0; problem.items.len()],
            capacity: 0,
            ceiling: 0,
            moves: Vec::new(),
            nogood: Nogood::new(problem.items.len()),
            refutations: Vec::new(),
            group: Vec::new(),
            supports: Vec::new(),
            in_group: vec![false; problem.items.len()],
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.moves.len()
    }

    /// Takes back all but `kept` moves, or all if the capacity is new.
    pub(super) fn restart(&mut self, capacity: i64, kept: usize) {
        let kept = if capacity == self.capacity { kept } else { 0 };
        for (mark, undone) in self.moves.drain(kept..).rev() {
            self.skyline.undo(mark, |_, _| {});
            if let Move::Refuse { reasons, .. } = undone {
                self.refutations.truncate(reasons);
            }
        }
        self.nogood.drain().for_each(drop);
        self.capacity = capacity;
        self.ceiling = capacity + self.problem.padding(capacity);
    }

    /// Puts `item` at its lowest offset, and every unplaced neighbour above it.
    pub(super) fn place(&mut self, item: usize) -> Result<(), DeadEnd> {
        let (problem, index) = (self.problem, self.index.clone());
        let offset = self.skyline.item(item).height();
        self.admit(item, offset)?;
        self.moves.push((self.skyline.mark(), Move::Place { item }));
        self.offsets[item] = offset;
        self.skyline.set(item, Level::DONE);
        for rectangle in problem.rectangles_of(item) {
            for id in index.live_during(rectangle.sections()) {
                self.skyline.work += 2;
                let (other, level) = (&problem.rectangles[id], self.skyline.rectangle(id));
                if level != Level::DONE {
                    let waits = level.waits() && problem.nests(item, other.item);
                    self.raise(other.item, offset + rectangle.high - other.low, waits)?;
                }
            }
        }
        self.settle()
    }

    /// Makes `item` wait, since the nogood forbids its lowest offset. So do its twins, which could
    /// swap with it.
    pub(super) fn refuse(&mut self, item: usize) {
        let level = self.skyline.item(item);
        self.moves.push((self.skyline.mark(), Move::Refuse { item, reasons: self.refutations.len() }));
        self.skyline.work += 30 * self.nogood.assumptions().len() as u64;
        self.refutations.extend(self.nogood.drain());
        for id in self.index.live_in(self.problem.span(item).start) {
            let other = self.problem.rectangles[id].item;
            if self.skyline.item(other) == level && self.problem.are_twins(item, other) {
                self.skyline.set(other, Level::new(level.height(), true));
            }
        }
        // Waiting raises no floor, so there is nothing to check.
        self.skyline.settle(i64::MAX);
    }

    /// Raises a waiting item on the floor of a valley as far as the nearest of its supports.
    pub(super) fn lift(&mut self, item: usize) -> Result<(), DeadEnd> {
        self.find_supports(item);
        // One that waits too is only caught up with, or the two would take turns to climb over each other.
        let rises = self.supports.iter().map(|&Support { rectangle, distance }| {
            distance
                - if self.skyline.rectangle(rectangle).waits() {
                    self.problem.rectangles[rectangle].bytes()
                } else {
                    0
                }
        });
        let Some(rise) = rises.filter(|&rise| rise > 0).min() else {
            self.explain_lift(0);
            return Err(DeadEnd::Stranded);
        };
        self.moves.push((self.skyline.mark(), Move::Lift { item, rise }));
        while let Some(member) = self.group.pop() {
            self.raise(member, self.skyline.item(member).height() + rise, true)?;
        }
        self.settle()
    }

    /// Finds the group of items that may wait for each other at the level of `item`, and all else that
    /// they may wait for. The lowest of the group will lie above one of those supports.
    pub(super) fn find_supports(&mut self, item: usize) {
        let problem = self.problem;
        self.supports.clear();
        self.group.clear();
        self.group.push(item);
        self.in_group[item] = true;
        let mut next = 0;
        while let Some(&member) = self.group.get(next) {
            next += 1;
            for own in problem.items[member].rectangles.clone() {
                let level = self.skyline.rectangle(own);
                for rectangle in self.index.live_during(problem.rectangles[own].sections()) {
                    self.skyline.work += 5;
                    let (other, other_level) =
                        (&problem.rectangles[rectangle], self.skyline.rectangle(rectangle));
                    if other_level == Level::DONE || other.item == member || problem.nests(other.item, member)
                    {
                        continue;
                    }
                    if other_level != level {
                        let distance = other_level.height() + other.bytes() - level.height();
                        self.supports.push(Support { rectangle, distance });
                    } else if !std::mem::replace(&mut self.in_group[other.item], true) {
                        self.group.push(other.item);
                    }
                }
            }
        }
        self.group.iter().for_each(|&member| self.in_group[member] = false);
    }

    /// Adds to the nogood what makes the group rise by `rise`.
    pub(super) fn explain_lift(&mut self, rise: i64) {
        for support in &self.supports {
            let item = self.problem.rectangles[support.rectangle].item;
            self.nogood.assume(item, self.skyline.item(item).height() - (support.distance - rise).max(0));
        }
        for &member in &self.group {
            self.nogood.assume(member, 0).waits = true;
        }
    }

    fn raise(&mut self, item: usize, offset: i64, waits: bool) -> Result<(), DeadEnd> {
        let old = self.skyline.item(item);
        let height = if offset > old.height() {
            self.index.next_allowed(self.problem, item, offset)
        } else {
            old.height()
        };
        if Level::new(height, waits) != old {
            self.skyline.set(item, Level::new(height, waits));
        }
        self.admit(item, height)
    }

    fn admit(&mut self, item: usize, offset: i64) -> Result<(), DeadEnd> {
        let Item { pin, size, .. } = self.problem.items[item];
        let highest = pin.unwrap_or(self.capacity - size);
        if offset > highest {
            self.nogood.assume(item, highest + 1);
            return Err(DeadEnd::Stranded);
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), DeadEnd> {
        let Some(section) = self.skyline.settle(self.ceiling) else { return Ok(()) };
        let too_high = self.ceiling - self.skyline.load(section) + 1;
        for id in self.skyline.unplaced(section..section + 1) {
            let rectangle = &self.problem.rectangles[id];
            self.nogood.assume(rectangle.item, too_high - rectangle.low);
        }
        Err(DeadEnd::Overloaded(section))
    }
}
