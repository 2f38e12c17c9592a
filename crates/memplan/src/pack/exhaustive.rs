//! An exact search for small problems with gaps or windows, where buffers may interlock.
//!
//! Every item starts as low as it can. While two rectangles collide, one of them has to be above the
//! other: both ways are tried, and items are pushed up until all such decisions hold.

use super::meter::{Meter, Verdict};
use super::problem::{Problem, Rectangle};

/// Larger problems are hopeless this way. It also bounds the depth of the recursion.
const MOST_PAIRS: usize = 400;

/// The offset of `upper` is at least that of `lower` plus `distance`.
#[derive(Clone, Copy)]
struct Above {
    lower: usize,
    upper: usize,
    distance: i64,
}

pub(super) struct Exhaustive<'a> {
    problem: &'a Problem,
    /// The rectangles that are live together.
    pairs: Vec<(&'a Rectangle, &'a Rectangle)>,
    period: Option<i64>,
    decisions: Vec<Above>,
    capacity: i64,
    /// The work that the next run may do, and the reading of the meter at which this one stops.
    allowance: u64,
    deadline: u64,
}

impl<'a> Exhaustive<'a> {
    /// `None` if the problem is too large.
    pub(super) fn new(problem: &'a Problem) -> Option<Self> {
        let rectangles = Some(&problem.rectangles).filter(|rectangles| rectangles.len() <= MOST_PAIRS)?;
        let pairs =
            rectangles.iter().enumerate().flat_map(|(k, a)| rectangles[..k].iter().map(move |b| (a, b)));
        let mut pairs: Vec<_> = pairs.filter(|(a, b)| a.start < b.end && b.start < a.end).collect();
        // Decisions about large rectangles fail soonest.
        pairs.sort_by_key(|(a, b)| -a.bytes().min(b.bytes()));
        let (period, decisions) = (problem.period(), Vec::new());
        let search = Self { problem, pairs, period, decisions, capacity: 0, allowance: 10_000, deadline: 0 };
        (search.pairs.len() <= MOST_PAIRS).then_some(search)
    }

    /// Searches from the start, for twice as long as the last run that was cut short.
    pub(super) fn run(&mut self, capacity: i64, meter: &mut Meter) -> Verdict {
        self.capacity = capacity;
        self.deadline = meter.progress.work.saturating_add(self.allowance);
        let verdict =
            self.solve(self.problem.items.iter().map(|item| item.pin.unwrap_or(0)).collect(), meter);
        if matches!(verdict, Verdict::Undecided) {
            self.allowance = self.allowance.saturating_mul(2);
        }
        verdict
    }

    fn solve(&mut self, offsets: Vec<i64>, meter: &mut Meter) -> Verdict {
        let above = |lower: &Rectangle, upper: &Rectangle| Above {
            lower: lower.item,
            upper: upper.item,
            distance: lower.high - upper.low,
        };
        let shortfall = |way: &Above| offsets[way.lower] + way.distance - offsets[way.upper];
        let mut choices = self.pairs.iter().map(|(a, b)| [above(a, b), above(b, a)]);
        let Some(mut ways) = choices.find(|ways| ways.iter().all(|way| shortfall(way) > 0)) else {
            return Verdict::Packed(offsets);
        };
        ways.sort_by_key(shortfall);
        for way in ways {
            if !meter.spend(50 + 2 * self.pairs.len() as u64) || meter.progress.work > self.deadline {
                return Verdict::Undecided;
            }
            self.decisions.push(way);
            let verdict = match self.push_up(offsets.clone(), way.lower, meter) {
                Verdict::Packed(pushed) => self.solve(pushed, meter),
                failure => failure,
            };
            self.decisions.pop();
            if !matches!(verdict, Verdict::Exhausted) {
                return verdict;
            }
        }
        Verdict::Exhausted
    }

    /// The lowest offsets at which all decisions hold, the newest of which is about `origin`. If the
    /// pushing comes round to `origin` and moves it by a whole period, it would do so for ever.
    fn push_up(&self, mut offsets: Vec<i64>, origin: usize, meter: &mut Meter) -> Verdict {
        let endless = self.period.map_or(i64::MAX, |period| offsets[origin].saturating_add(period));
        while meter.spend(3 * self.decisions.len() as u64) && meter.progress.work <= self.deadline {
            let mut pushed = false;
            for &Above { lower, upper, distance } in self.decisions.iter().rev() {
                let item = &self.problem.items[upper];
                if offsets[upper] < offsets[lower] + distance {
                    offsets[upper] = item.align(offsets[lower] + distance);
                    pushed = true;
                    if item.pin.is_some()
                        || offsets[upper] + item.size > self.capacity
                        || offsets[origin] >= endless
                    {
                        return Verdict::Exhausted;
                    }
                }
            }
            if !pushed {
                return Verdict::Packed(offsets);
            }
        }
        Verdict::Undecided
    }
}
