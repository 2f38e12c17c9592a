//! Where the search works next, and which item it tries there. None of this affects what it proves.

use std::ops::Range;

use fastrand::Rng;

use super::descent::DeadEnd;
use super::nogood::Nogood;
use super::skyline::{Level, Skyline};
use crate::pack::problem::Problem;

/// Each dead end weighs this much more than the one before.
const RECENCY: f32 = 1.1;
/// The heat of a section without dead ends, where the latest dead end counts 1.
const BASE_HEAT: f32 = 0.1;
/// Slack below this share of the capacity is all about equally urgent.
const BASE_SLACK: f32 = 0.05;

pub(super) enum Choice {
    Place(usize),
    Lift(usize),
    Finished,
}

#[derive(Clone)]
pub(super) struct Strategy<'a> {
    problem: &'a Problem,
    rng: Rng,
    /// For each section its dead ends, of which the next will count `warmth`.
    heat: Vec<f32>,
    warmth: f32,
    /// For each item, how often it has lately been left over at a dead end.
    blame: Vec<f32>,
    /// For each item, how much this run wants it low.
    priority: Vec<f32>,
    /// How much this run likes an item that meets the walls of its valley.
    snugness: f32,
}

impl<'a> Strategy<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        let (rng, heat, zeros) =
            (Rng::with_seed(0), vec![0.0; problem.sections], vec![0.0; problem.items.len()]);
        Self { problem, rng, heat, warmth: 1.0, blame: zeros.clone(), priority: zeros, snugness: 0.0 }
    }

    /// Draws new tastes, since no one mix of them suits all problems. Returns how many of the last
    /// run's moves to keep.
    pub(super) fn restart(&mut self, moves: usize) -> usize {
        let size_weight = self.rng.f32();
        let noise = 2.0 * self.rng.f32() * self.rng.f32();
        let blame_weight = 2.0 / self.blame.iter().copied().fold(1.0, f32::max);
        self.snugness = 1.5 * self.rng.f32();
        for (item, (priority, blame)) in self.priority.iter_mut().zip(&mut self.blame).enumerate() {
            *priority = libm::logf(self.problem.span(item).len() as f32)
                + size_weight * libm::logf(self.problem.items[item].size as f32)
                + blame_weight * *blame
                + noise * self.rng.f32();
            *blame *= 0.9;
        }
        if self.rng.bool() { self.rng.usize(..=moves) } else { 0 }
    }

    pub(super) fn learn(&mut self, dead_end: DeadEnd, nogood: &Nogood) {
        nogood.assumptions().iter().for_each(|assumption| self.blame[assumption.item] += 1.0);
        if let DeadEnd::Overloaded(section) = dead_end {
            self.heat[section] += self.warmth;
            self.warmth *= RECENCY;
            if self.warmth > 1e12 {
                // Cold sections go to 0, because subnormal floats are slow.
                self.heat
                    .iter_mut()
                    .for_each(|heat| *heat = if *heat < 1.0 { 0.0 } else { *heat / self.warmth });
                self.warmth = 1.0;
            }
        }
    }

    /// A lift if there is one, since it is no guess; else a placing where a dead end is likeliest.
    pub(super) fn choose(&self, skyline: &Skyline, ceiling: i64) -> Choice {
        let mut best = None;
        for valley in skyline.valleys() {
            for section in valley.clone() {
                let floor = skyline.floor(section);
                if floor.waits() {
                    return Choice::Lift(skyline.lowest_item(section));
                }
                let slack = (ceiling - floor.height() - skyline.load(section)) as f32;
                let ease =
                    (slack + BASE_SLACK * ceiling as f32) / (self.heat[section] / self.warmth + BASE_HEAT);
                if best.as_ref().is_none_or(|(least, _, _)| (ease, floor) < *least) {
                    best = Some(((ease, floor), section, valley.clone()));
                }
            }
        }
        let Some(((_, floor), section, valley)) = best else { return Choice::Finished };
        let candidates =
            skyline.unplaced(section..section + 1).filter(|&rectangle| skyline.rectangle(rectangle) == floor);
        let rated = candidates.map(|rectangle| {
            (self.appeal(rectangle, &valley, skyline), self.problem.rectangles[rectangle].item)
        });
        Choice::Place(
            rated.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(skyline.lowest_item(section), |(_, item)| item),
        )
    }

    /// A rectangle that meets a wall, and better still is flush with its top, leaves a simpler skyline.
    fn appeal(&self, id: usize, valley: &Range<usize>, skyline: &Skyline) -> f32 {
        let rectangle = &self.problem.rectangles[id];
        let top = skyline.rectangle(id).height() + rectangle.bytes();
        let fit = |meets: bool, wall: Option<usize>| {
            let wall = wall
                .filter(|&wall| wall < self.problem.sections)
                .map_or(Level::DONE, |wall| skyline.floor(wall));
            match (meets, wall.height() == top) {
                (false, _) => 0.0,
                (true, false) => 1.0,
                (true, true) => 3.0,
            }
        };
        let left = fit(rectangle.start == valley.start, valley.start.checked_sub(1));
        let right = fit(rectangle.end == valley.end, Some(valley.end));
        self.priority[rectangle.item] + self.snugness * (left + right)
    }
}
