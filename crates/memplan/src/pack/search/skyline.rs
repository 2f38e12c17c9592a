//! A partial packing, built from the bottom up, with a trail by which to undo it.

use std::ops::Range;
use std::rc::Rc;

use super::index::Index;
use crate::pack::problem::Problem;

/// The lowest that an unplaced item or rectangle can still go, and whether it waits. Of two at one
/// height, the one that does not wait is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(i64);

impl Level {
    /// Of what is placed, and of a section with nothing left to place.
    pub(super) const DONE: Self = Self(i64::MAX);

    pub(super) fn new(height: i64, waits: bool) -> Self {
        Self(2 * height + i64::from(waits))
    }

    pub(super) fn height(self) -> i64 {
        self.0 >> 1
    }

    pub(super) fn waits(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The lowest unplaced rectangle of a section.
#[derive(Clone, Copy)]
struct Floor {
    level: Level,
    rectangle: usize,
}

/// A state to which a skyline can go back.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    items: usize,
    floors: usize,
}

#[derive(Clone)]
pub(super) struct Skyline<'a> {
    problem: &'a Problem,
    index: Rc<Index>,
    items: Vec<Level>,
    rectangles: Vec<Level>,
    floors: Vec<Floor>,
    /// For each section, the room that its unplaced rectangles need.
    loads: Vec<i64>,
    /// Sections whose floors may be out of date.
    stale: Range<usize>,
    item_trail: Vec<(usize, Level)>,
    floor_trail: Vec<(usize, Floor)>,
    pub work: u64,
}

impl<'a> Skyline<'a> {
    pub(super) fn new(problem: &'a Problem, index: Rc<Index>) -> Self {
        let mut skyline = Self {
            problem,
            index,
            items: vec![Level::DONE; problem.items.len()],
            rectangles: vec![Level::DONE; problem.rectangles.len()],
            floors: Vec::new(),
            loads: vec![0; problem.sections],
            stale: 0..0,
            item_trail: Vec::new(),
            floor_trail: Vec::new(),
            work: 0,
        };
        for (item, description) in problem.items.iter().enumerate() {
            let lowest = skyline.index.next_allowed(problem, item, description.pin.unwrap_or(0));
            skyline.write(item, Level::new(lowest, false));
        }
        skyline.floors = (0..problem.sections).map(|section| skyline.lowest_in(section, Level(0))).collect();
        skyline
    }

    pub(super) fn item(&self, item: usize) -> Level {
        self.items[item]
    }

    pub(super) fn rectangle(&self, rectangle: usize) -> Level {
        self.rectangles[rectangle]
    }

    pub(super) fn floor(&self, section: usize) -> Level {
        self.floors[section].level
    }

    pub(super) fn load(&self, section: usize) -> i64 {
        self.loads[section]
    }

    pub(super) fn lowest_item(&self, section: usize) -> usize {
        self.problem.rectangles[self.floors[section].rectangle].item
    }

    /// The runs of sections whose floors have one height, and whose neighbours' floors are higher.
    pub(super) fn valleys(&self) -> impl Iterator<Item = Range<usize>> {
        let height =
            |section: usize| self.floors.get(section).map_or(Level::DONE, |floor| floor.level).height();
        let (mut section, mut previous) = (0, Level::DONE.height());
        let mut descended_at = None;
        std::iter::from_fn(move || {
            while section <= self.floors.len() {
                let (at, current) = (section, height(section));
                section += 1;
                let before = std::mem::replace(&mut previous, current);
                if current < before {
                    descended_at = Some(at);
                } else if current > before
                    && let Some(start) = descended_at.take()
                {
                    return Some(start..at);
                }
            }
            None
        })
    }

    /// The work done since the last call, with that of one look for valleys.
    pub(super) fn take_work(&mut self) -> u64 {
        std::mem::take(&mut self.work) + 200 + 3 * self.floors.len() as u64
    }

    /// The unplaced rectangles that are live in any of `sections`.
    pub(super) fn unplaced(&self, sections: Range<usize>) -> impl Iterator<Item = usize> {
        self.index.live_during(sections).filter(|&rectangle| self.rectangles[rectangle] != Level::DONE)
    }

    /// Raises an item, or places it. Floors follow at the next [`settle`](Self::settle).
    pub(super) fn set(&mut self, item: usize, level: Level) {
        self.item_trail.push((item, self.items[item]));
        self.write(item, level);
        let span = self.problem.span(item);
        self.stale = if self.stale.is_empty() {
            span
        } else {
            self.stale.start.min(span.start)..self.stale.end.max(span.end)
        };
    }

    fn write(&mut self, item: usize, level: Level) {
        self.work += 20;
        let was_placed = std::mem::replace(&mut self.items[item], level) == Level::DONE;
        for id in self.problem.items[item].rectangles.clone() {
            let rectangle = &self.problem.rectangles[id];
            self.rectangles[id] =
                if level == Level::DONE { level } else { Level(level.0 + 2 * rectangle.low) };
            if was_placed || level == Level::DONE {
                let room = if was_placed { 1 } else { -1 } * self.problem.room(rectangle);
                self.loads[rectangle.sections()].iter_mut().for_each(|load| *load += room);
            }
        }
    }

    /// Brings the floors up to date. Stops at a section whose load no longer fits under `ceiling`.
    pub(super) fn settle(&mut self, ceiling: i64) -> Option<usize> {
        self.work += self.stale.len() as u64;
        for section in std::mem::take(&mut self.stale) {
            let old = self.floors[section];
            if old.level == Level::DONE || (self.rectangles[old.rectangle] == old.level && !old.level.waits())
            {
                continue;
            }
            let new = self.lowest_in(section, Level::new(old.level.height(), false));
            self.floor_trail.push((section, old));
            self.floors[section] = new;
            if new.level != Level::DONE && new.level.height() + self.loads[section] > ceiling {
                return Some(section);
            }
        }
        None
    }

    /// None is below `least`.
    fn lowest_in(&mut self, section: usize, least: Level) -> Floor {
        let mut floor = Floor { level: Level::DONE, rectangle: 0 };
        for rectangle in self.index.live_in(section) {
            self.work += 2;
            if self.rectangles[rectangle] < floor.level {
                floor = Floor { level: self.rectangles[rectangle], rectangle };
                if floor.level == least {
                    break;
                }
            }
        }
        floor
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { items: self.item_trail.len(), floors: self.floor_trail.len() }
    }

    /// Goes back to `mark`, where the floors were settled, and tells `undone` each item's old level.
    pub(super) fn undo(&mut self, mark: Mark, mut undone: impl FnMut(usize, Level)) {
        while self.item_trail.len() > mark.items
            && let Some((item, level)) = self.item_trail.pop()
        {
            self.write(item, level);
            undone(item, level);
        }
        for (section, floor) in self.floor_trail.drain(mark.floors..).rev() {
            self.floors[section] = floor;
        }
        self.stale = 0..0;
    }
}
