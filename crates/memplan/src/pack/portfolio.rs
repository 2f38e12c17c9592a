//! Improves the packing of one part: first by quick methods, then by several that share the work.

use super::PackError;
use super::exhaustive::Exhaustive;
use super::meter::{Meter, Verdict};
use super::orders::Orders;
use super::parts::Part;
use super::problem::Problem;
use super::search::Search;
use super::sweep::sweep;

/// The best that is known of a part.
pub(super) struct Incumbent {
    pub offsets: Vec<i64>,
    pub height: i64,
    pub lower_bound: i64,
    /// Whether the first pass of first fit was given up.
    pub is_crowded: bool,
}

impl Incumbent {
    pub(super) fn offer(&mut self, problem: &Problem, offsets: &[i64]) {
        let height = problem.height(offsets);
        if height < self.height {
            self.height = height;
            self.offsets.copy_from_slice(offsets);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// Straight at the goal.
    Leap,
    /// Part of the way there.
    Creep(Stride),
}

/// How far a creeping search reaches: half of the way at first, and half as far again for every few
/// runs that fail, until it starts over.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Stride {
    failures: u32,
}

impl Stride {
    const RUNS_PER_HALVING: u32 = 4;

    fn next(&mut self, distance: i64) -> i64 {
        self.failures %= Self::RUNS_PER_HALVING * distance.ilog2().max(1);
        let halvings = 1 + self.failures / Self::RUNS_PER_HALVING;
        self.failures += 1;
        (distance >> halvings).max(1)
    }

    fn lengthen(&mut self) {
        self.failures = self.failures.saturating_sub(2 * Self::RUNS_PER_HALVING);
    }
}

enum Method<'a> {
    /// First fit in another order.
    Reorder,
    /// The bottom-up search. It keeps moves from run to run while its target stays, so each aim has
    /// its own. It finds nothing below `floor`, which is a proof only if it is `exact`.
    Search { search: Box<Search<'a>>, aim: Goal, exact: bool, floor: i64 },
    /// The exact search for small problems with gaps, aimed just below the best height.
    Exhaust(Exhaustive<'a>),
}

struct Member<'a> {
    method: Method<'a>,
    share: u64,
    spent: u64,
}

pub(super) struct Portfolio<'a> {
    part: &'a Part,
    /// Heights and bounds are multiples of this.
    unit: i64,
    turns: u64,
    orders: Orders<'a>,
    members: Vec<Member<'a>>,
}

impl<'a> Portfolio<'a> {
    pub(super) fn new(part: &'a Part) -> Self {
        Self {
            part,
            unit: part.problem.unit(),
            turns: 0,
            orders: Orders::new(&part.problem),
            members: Vec::new(),
        }
    }

    /// Does one short rectangle of work towards `goal`, which is at least the part's lower bound and
    /// below its height.
    pub(super) fn advance(
        &mut self,
        best: &mut Incumbent,
        goal: i64,
        meter: &mut Meter,
    ) -> Result<(), PackError> {
        let (problem, goal) = (&self.part.problem, goal - goal % self.unit);
        self.turns += 1;
        match self.turns {
            1 if best.is_crowded => best.offer(problem, self.orders.first(meter)?),
            1 => sweep(problem, |work| meter.spend(work))
                .into_iter()
                .for_each(|offsets| best.offer(problem, &offsets)),
            2 | 3 => best.offer(problem, self.orders.next(goal, meter)?),
            4 => self.recruit(goal),
            _ => self.give_a_turn(best, goal, meter)?,
        }
        Ok(())
    }

    fn recruit(&mut self, goal: i64) {
        let problem = &self.part.problem;
        let mut add = |method, share| self.members.push(Member { method, share, spent: 0 });
        if let Some(search) = Search::new(problem) {
            // Gaps that are not needed only weaken the search's reasoning.
            let filled = self.part.filled.get_or_init(|| problem.filled(goal)).as_ref().and_then(Search::new);
            for (search, exact) in
                filled.map(|search| (search, false)).into_iter().chain([(search, problem.all_plain)])
            {
                for (aim, share) in [(Goal::Leap, 10), (Goal::Creep(Stride::default()), 5)] {
                    add(Method::Search { search: Box::new(search.clone()), aim, exact, floor: 0 }, share);
                }
            }
        }
        if !problem.all_plain
            && let Some(exhaustive) = Exhaustive::new(problem)
        {
            add(Method::Exhaust(exhaustive), 10);
        }
        // First fit slides buffers into gaps, and the bottom-up search does not.
        add(Method::Reorder, if problem.all_plain { 1 } else { 10 });
    }

    /// Runs, of the methods that can still help, the one that is furthest behind its share.
    fn give_a_turn(&mut self, best: &mut Incumbent, goal: i64, meter: &mut Meter) -> Result<(), PackError> {
        let (problem, unit) = (&self.part.problem, self.unit);
        let just_below = best.height - unit;
        let helpful = self.members.iter_mut().filter(|member| match member.method {
            Method::Search { aim, floor, .. } => floor <= if aim == Goal::Leap { goal } else { just_below },
            _ => true,
        });
        let Some(member) = helpful.min_by_key(|member| member.spent / member.share) else { return Ok(()) };
        let before = meter.progress.work;
        meter.spend(200 + 50 * problem.items.len() as u64);
        match &mut member.method {
            Method::Reorder => best.offer(problem, self.orders.next(goal, meter)?),
            Method::Search { search, aim, exact, floor } => {
                let target = match aim {
                    Goal::Leap => goal,
                    Goal::Creep(stride) => {
                        best.height - unit * stride.next((best.height - goal.max(*floor)) / unit)
                    }
                };
                match search.run(target, meter) {
                    Verdict::Packed(offsets) => {
                        best.offer(problem, &offsets);
                        if let Goal::Creep(stride) = aim {
                            stride.lengthen();
                        }
                    }
                    Verdict::Exhausted if *exact => best.lower_bound = target + unit,
                    Verdict::Exhausted => *floor = target + unit,
                    Verdict::Undecided => {}
                }
            }
            Method::Exhaust(exhaustive) => match exhaustive.run(just_below, meter) {
                Verdict::Packed(offsets) => best.offer(problem, &offsets),
                Verdict::Exhausted => best.lower_bound = best.height,
                Verdict::Undecided => {}
            },
        }
        member.spent += meter.progress.work - before;
        Ok(())
    }
}
