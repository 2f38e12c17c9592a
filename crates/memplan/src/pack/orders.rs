//! Orders for first fit: a few that often work, and then small changes to the best of them.

use std::cmp::Reverse;

use fastrand::Rng;

use super::PackError;
use super::first_fit::FirstFit;
use super::meter::Meter;
use super::problem::Problem;

/// How many orders [`Orders::next`] takes from rules, before it starts to change them.
const RULES: usize = 6;

/// Hinted items in the order of their hints, so that rectangles end up no higher than legal hints
/// would put them; then the largest first.
pub(super) fn first_order(problem: &Problem) -> Vec<usize> {
    sorted_by(problem, |item| {
        (problem.items[item].hint.unwrap_or(i64::MAX), Reverse(problem.items[item].size))
    })
}

fn sorted_by<K: Ord>(problem: &Problem, key: impl Fn(usize) -> K) -> Vec<usize> {
    let mut order: Vec<_> =
        (0..problem.items.len()).filter(|&item| problem.items[item].pin.is_none()).collect();
    order.sort_by_cached_key(|&item| key(item));
    order
}

pub(super) struct Orders<'a> {
    problem: &'a Problem,
    first_fit: FirstFit<'a>,
    rng: Rng,
    tried: usize,
    /// The order that is being improved, its offsets, and by how much in all they overshoot the goal.
    order: Vec<usize>,
    offsets: Vec<i64>,
    excess: i128,
}

impl<'a> Orders<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        let (first_fit, rng) = (FirstFit::new(problem), Rng::with_seed(0));
        Self { problem, first_fit, rng, tried: 0, order: Vec::new(), offsets: Vec::new(), excess: i128::MAX }
    }

    /// Packs in the next order. Returns the offsets.
    pub(super) fn next(&mut self, goal: i64, meter: &mut Meter) -> Result<&[i64], PackError> {
        let problem = self.problem;
        let (size, span) = (|item: usize| problem.items[item].size, |item| problem.span(item));
        let order = match self.tried {
            0 => sorted_by(problem, |item| Reverse((size(item), span(item).start))),
            1 => self.overshooters_first(goal),
            2 => sorted_by(problem, |item| Reverse((span(item).len(), size(item)))),
            3 => sorted_by(problem, |item| Reverse(i128::from(size(item)) * span(item).len() as i128)),
            4 => sorted_by(problem, |item| Reverse((span(item).end, size(item)))),
            5 => sorted_by(problem, |item| (span(item).start, Reverse(size(item)))),
            _ => self.changed(goal),
        };
        self.tried += 1;
        self.first_fit.run(&order, |work, _| meter.spend(work))?;
        let offsets = self.first_fit.offsets();
        let excess =
            (0..offsets.len()).map(|item| i128::from((offsets[item] + size(item) - goal).max(0))).sum();
        // Taking a worse order now and then leads out of local minima.
        if excess <= self.excess || (self.tried > RULES && self.rng.u8(..32) == 0) {
            (self.order, self.excess) = (order, excess);
            offsets.clone_into(&mut self.offsets);
        }
        Ok(offsets)
    }

    /// Packs in the [first order](first_order). Returns the offsets.
    pub(super) fn first(&mut self, meter: &mut Meter) -> Result<&[i64], PackError> {
        self.first_fit.run(&first_order(self.problem), |work, _| meter.spend(work))?;
        Ok(self.first_fit.offsets())
    }

    fn overshoots(&self, item: usize, goal: i64) -> bool {
        self.offsets[item] + self.problem.items[item].size > goal
    }

    fn overshooters_first(&self, goal: i64) -> Vec<usize> {
        let mut order = self.order.clone();
        order.sort_by_key(|&item| !self.overshoots(item, goal));
        order
    }

    /// Moves an item that overshoots to an earlier turn, or one that is live with it to any turn.
    fn changed(&mut self, goal: i64) -> Vec<usize> {
        let mut order = self.order.clone();
        let turns =
            |wanted: &dyn Fn(usize) -> bool| (0..order.len()).filter(|&turn| wanted(order[turn])).collect();
        let late: Vec<usize> = turns(&|item| self.overshoots(item, goal));
        let Some(turn) = self.rng.choice(late) else { return order };
        let span = self.problem.span(order[turn]);
        let near: Vec<usize> = turns(&|item| {
            let other = self.problem.span(item);
            other.start < span.end && span.start < other.end
        });
        let (from, to) = match self.rng.choice(near) {
            Some(neighbour) if self.rng.bool() => (neighbour, self.rng.usize(..order.len())),
            _ => (turn, self.rng.usize(..=turn)),
        };
        let item = order.remove(from);
        order.insert(to, item);
        order
    }
}
