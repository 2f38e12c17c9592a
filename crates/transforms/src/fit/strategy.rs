//! Which searches a budget gets: of the graph as it is, or with its batch divided.
//!
//! Whether a size is met is decided by [`descend`] alone, whose plans do not depend on that size. So every size
//! from the least of them up is met, and no other. A search that aims at the size can only find a quicker plan.

use std::cell::OnceCell;
use std::rc::Rc;

use super::candidate::{BestPlans, Candidate};
use super::report::TradeOff;
use super::search::{MAX_TIME, Search};

/// A plan that adds no more than this share of the time is good enough.
const CHEAP_TIME: f64 = 0.08;
/// The most that dividing the batch may add in a search for the least size. The rest is left to other rewrites.
const DIVIDING_TIME: f64 = 0.4;
/// How often the least size so far is made the start of a new search.
const MAX_ROUNDS: usize = 3;

/// The search of a graph as it is, and those with its batch divided, each begun when it is first wanted.
pub(super) struct Searches<'a> {
    whole: Search<'a>,
    /// By the number of parts, ascending.
    divided: Vec<(usize, OnceCell<Option<Search<'a>>>)>,
}

impl<'a> Searches<'a> {
    pub(super) fn new(whole: Search<'a>) -> Self {
        let whole = whole.with_new_baseline();
        Self {
            divided: whole.part_counts().into_iter().map(|parts| (parts, OnceCell::new())).collect(),
            whole,
        }
    }

    /// One of the divided searches, if dividing so makes the plan smaller.
    fn divided(&self, index: usize) -> Option<&Search<'a>> {
        let (parts, search) = self.divided.get(index)?;
        let divide = || self.whole.divided(*parts).filter(|search| search.bytes() < self.whole.bytes());
        search.get_or_init(divide).as_ref()
    }

    /// From the most parts to the fewest.
    fn all_divided(&self) -> impl Iterator<Item = &Search<'a>> {
        (0..self.divided.len()).rev().filter_map(|index| self.divided(index))
    }

    /// The search with about the fewest parts that could fit.
    fn least_divided(&self, bytes: usize) -> Option<&Search<'a>> {
        let fewest = self.divided.partition_point(|(parts, _)| self.whole.bytes() / parts > bytes);
        let fewest = fewest.min(self.divided.len().checked_sub(1)?);
        let first = self.divided(fewest)?;
        let next = (first.bytes() > bytes).then(|| self.divided(fewest + 1)).flatten();
        Some(next.filter(|next| next.bytes() < first.bytes()).unwrap_or(first))
    }

    /// The search with the most parts that add at most this share of the time.
    fn most_divided(&self, time: f64) -> Option<&Search<'a>> {
        self.all_divided().find(|search| search.first.extra_time() <= time)
    }
}

/// The quickest plan that is found within a size, or else the least.
pub(super) fn within(searches: &Searches<'_>, bytes: usize) -> Rc<Candidate> {
    let first = &searches.whole.first;
    if first.bytes() <= bytes {
        return Rc::clone(first);
    }
    let quickest = quickest_within(searches, bytes);
    let mut best = BestPlans::new(first, bytes, quickest.as_ref().map_or(bytes, |plan| plan.bytes()));
    descend(searches, &mut best);
    // A plan below the least would have a size that is refused when it is asked for.
    if let Some(plan) = quickest.filter(|_| best.is_done()) {
        best.offer(&plan);
    }
    best.into_best()
}

fn quickest_within(searches: &Searches<'_>, bytes: usize) -> Option<Rc<Candidate>> {
    // Dividing is quick to try, and often enough by itself.
    let divided = searches.least_divided(bytes);
    let is_enough = |plan: &&Rc<Candidate>| {
        plan.bytes() <= bytes && plan.excess_weights == 0 && plan.extra_time() <= CHEAP_TIME
    };
    if let Some(plan) = divided.map(|search| &search.first).filter(is_enough) {
        return Some(Rc::clone(plan));
    }
    let is_near = divided.is_none_or(|search| search.bytes() / 2 <= bytes);
    let undivided = is_near.then(|| searches.whole.quickest_within(bytes)).flatten();
    let is_cheaper =
        |plan: &Rc<Candidate>| undivided.as_ref().is_none_or(|other| plan.is_cheaper_than(other));
    let divided =
        divided.filter(|search| is_cheaper(&search.first)).and_then(|search| search.quickest_within(bytes));
    divided.filter(is_cheaper).or(undivided)
}

/// Offers ever slower plans, until one is small enough. They are the same plans whatever the budget.
fn descend(searches: &Searches<'_>, best: &mut BestPlans) {
    // Each of these is offered below in any case, so offering it early changes only when the sequence ends.
    let begun = searches.divided.iter().filter_map(|(_, search)| search.get()?.as_ref());
    begun.for_each(|search| best.offer(&search.first));
    if best.is_done() {
        return;
    }
    let (mut search, mut plan) = least(searches, best);
    if best.is_done() {
        return;
    }
    searches.all_divided().for_each(|search| best.offer(&search.first));
    let finest = searches.most_divided(MAX_TIME).filter(|finest| finest.parts() > search.parts());
    for other in [search].into_iter().chain(finest) {
        let smaller = other.least_at_any_cost(best);
        if smaller.bytes() < plan.bytes() {
            (search, plan) = (other, smaller);
        }
    }
    for _ in 0..MAX_ROUNDS {
        let least = best.least_bytes();
        search.go_below(best);
        if best.least_bytes() == least {
            break;
        }
    }
}

/// The plan for [`Budget::Min`](crate::Budget::Min), and the search that found it.
pub(super) fn least<'s, 'a>(
    searches: &'s Searches<'a>,
    best: &mut BestPlans,
) -> (&'s Search<'a>, Rc<Candidate>) {
    let divided = searches.most_divided(DIVIDING_TIME);
    let divided = divided.map(|search| (search, search.least(best)));
    // Dividing keeps all the gradients live at once, which in a deep model can be more than it saves.
    let undivided = searches.whole.least(best);
    divided
        .filter(|(_, plan)| !undivided.is_clearly_smaller_than(plan))
        .unwrap_or((&searches.whole, undivided))
}

pub(super) fn min(searches: &Searches<'_>) -> Rc<Candidate> {
    least(searches, &mut BestPlans::unlimited(&searches.whole.first)).1
}

/// Real plans from the one at full speed down to the least, each smaller and slower than the one before.
pub(super) fn trade_offs(searches: &Searches<'_>) -> Vec<TradeOff> {
    let (search, least) = least(searches, &mut BestPlans::unlimited(&searches.whole.first));
    let firsts = searches.all_divided().chain([&searches.whole]).map(|search| search.first.trade_off());
    let mut points: Vec<_> = firsts.chain(search.trade_offs(least.bytes())).collect();
    points.retain(|point| point.bytes > least.bytes());
    points.push(least.trade_off());
    points.sort_by(|a, b| a.extra_time.total_cmp(&b.extra_time).then(a.bytes.cmp(&b.bytes)));
    points.dedup_by(|slower, kept| slower.bytes >= kept.bytes);
    points
}
