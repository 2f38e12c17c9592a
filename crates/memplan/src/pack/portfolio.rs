//! Improves the packing of one part: first by quick methods, then by several that share the work.

use super::PackError;
use super::exhaustive::Exhaustive;
use super::meter::{Meter, Verdict};
use super::orders::Orders;
use super::problem::Problem;
use super::search::Search;
use super::sweep::sweep;

/// How many runs a target between the goal and the best height gets, before an easier one is set.
const RUNS_PER_TARGET: u32 = 4;

/// The best that is known of a part.
pub(super) struct Standing {
    pub offsets: Vec<i64>,
    pub height: i64,
    pub lower_bound: i64,
}

impl Standing {
    fn offer(&mut self, problem: &Problem, offsets: &[i64]) {
        let height = problem.height(offsets);
        if height < self.height {
            self.height = height;
            self.offsets.copy_from_slice(offsets);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// First fit in another order.
    Reorder,
    /// The search, aimed at the goal.
    Leap,
    /// The search, aimed part of the way there.
    Creep,
    /// The exact search for small problems with gaps, aimed just below the best height.
    Exhaust,
}

pub(super) struct Portfolio<'a> {
    problem: &'a Problem,
    /// Heights and bounds are multiples of this.
    unit: i64,
    turns: u64,
    orders: Orders<'a>,
    /// One to leap and one to creep, since a search keeps moves from run to run if its target stays.
    searches: Option<[Search<'a>; 2]>,
    exhaustive: Option<Exhaustive<'a>>,
    /// The searches find nothing below this, which with gaps proves nothing.
    searched_below: i64,
    /// The runs of creeping that have failed lately; the more, the shorter its step.
    setbacks: u32,
    /// The work done by each method.
    spent: [u64; 4],
}

impl<'a> Portfolio<'a> {
    pub(super) fn new(problem: &'a Problem) -> Self {
        Self {
            problem,
            unit: problem.unit(),
            turns: 0,
            orders: Orders::new(problem),
            searches: None,
            exhaustive: None,
            searched_below: 0,
            setbacks: 0,
            spent: [0; 4],
        }
    }

    /// Does one short piece of work towards `goal`, which is at least the part's lower bound and
    /// below its height.
    pub(super) fn advance(&mut self, best: &mut Standing, goal: i64, meter: &mut Meter) -> Result<(), PackError> {
        let (problem, goal) = (self.problem, goal - goal % self.unit);
        let before = meter.progress.work;
        meter.spend(200 + 50 * problem.items.len() as u64);
        self.turns += 1;
        match self.turns {
            1 => sweep(problem, meter).into_iter().for_each(|offsets| best.offer(problem, &offsets)),
            2 | 3 => best.offer(problem, self.orders.next(goal, meter)?),
            4 => {
                self.searches = Search::new(problem).map(|search| [search.clone(), search]);
                self.exhaustive = if problem.all_plain { None } else { Exhaustive::new(problem) };
            }
            _ => {
                let method = self.most_owed(goal, best.height - self.unit);
                self.apply(method, best, goal, meter)?;
                self.spent[method as usize] += meter.progress.work - before;
            }
        }
        Ok(())
    }

    /// Of the methods that can still help, the one that is furthest behind its share.
    fn most_owed(&self, goal: i64, just_below: i64) -> Method {
        let can_search = |target| self.searches.is_some() && target >= self.searched_below;
        let shares = [
            (Method::Leap, if can_search(goal) { 8 } else { 0 }),
            (Method::Creep, if can_search(just_below) { 6 } else { 0 }),
            (Method::Exhaust, if self.exhaustive.is_some() { 8 } else { 0 }),
            // First fit slides buffers into gaps, and the search does not.
            (Method::Reorder, if self.problem.all_plain { 1 } else { 8 }),
        ];
        let owed = shares.into_iter().filter(|&(_, share)| share > 0);
        owed.min_by_key(|&(method, share)| self.spent[method as usize] / share).map_or(Method::Reorder, |owed| owed.0)
    }

    fn apply(&mut self, method: Method, best: &mut Standing, goal: i64, meter: &mut Meter) -> Result<(), PackError> {
        let just_below = best.height - self.unit;
        let (target, verdict) = match (method, &mut self.searches, &mut self.exhaustive) {
            (Method::Leap, Some([search, _]), _) => (goal, search.run(goal, meter)),
            (Method::Creep, Some([_, search]), _) => {
                let gap = (best.height - goal.max(self.searched_below)) / self.unit;
                let halvings = 1 + self.setbacks / RUNS_PER_TARGET % gap.ilog2().max(1);
                let target = best.height - (gap >> halvings).max(1) * self.unit;
                let verdict = search.run(target, meter);
                self.setbacks = match verdict {
                    Verdict::Undecided => self.setbacks.wrapping_add(1),
                    _ => halvings.saturating_sub(2) * RUNS_PER_TARGET,
                };
                (target, verdict)
            }
            (Method::Exhaust, _, Some(exhaustive)) => (just_below, exhaustive.run(just_below, meter)),
            _ => (goal, Verdict::Packed(self.orders.next(goal, meter)?.to_vec())),
        };
        match verdict {
            Verdict::Packed(offsets) => best.offer(self.problem, &offsets),
            Verdict::Exhausted if self.problem.all_plain || method == Method::Exhaust => {
                best.lower_bound = target + self.unit;
            }
            Verdict::Exhausted => self.searched_below = target + self.unit,
            Verdict::Undecided => {}
        }
        Ok(())
    }
}
