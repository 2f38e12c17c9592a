//! Which searches a budget gets: of the graph as it is, or with its batch divided.
//!
//! Whether a size is met is decided by [`descend`] alone, whose plans do not depend on that size. So every size
//! from the least of them up is met, and no other. A search that aims at the size can only find a quicker plan.

use std::cell::OnceCell;
use std::rc::Rc;

use super::candidate::Record;
use super::search::{Found, MOST_TIME, Search};
use super::{Planner, TradeOff};

/// A plan that adds no more than this share of the time is not worth bettering.
const CHEAP_TIME: f64 = 0.08;
/// The most that dividing the batch may add in a search for the least size. The rest is left to other moves.
const DIVIDING_TIME: f64 = 0.4;
/// How often the least size so far is made the start of a new search.
const MOST_ROUNDS: usize = 3;

/// The search of a graph as it is, and those with its batch divided, each begun when it is first wanted.
pub(super) struct Searches<'a, P: Planner> {
    whole: Search<'a, P>,
    /// By the number of parts, ascending.
    divided: Vec<(usize, OnceCell<Option<Search<'a, P>>>)>,
}

impl<'a, P: Planner> Searches<'a, P> {
    pub(super) fn new(whole: Search<'a, P>) -> Self {
        let whole = whole.rebased();
        Self {
            divided: whole.part_counts().into_iter().map(|parts| (parts, OnceCell::new())).collect(),
            whole,
        }
    }

    /// One of the divided searches, if dividing so makes the plan smaller.
    fn divided(&self, index: usize) -> Option<&Search<'a, P>> {
        let (parts, search) = self.divided.get(index)?;
        let divide = || self.whole.divided(*parts).filter(|search| search.bytes() < self.whole.bytes());
        search.get_or_init(divide).as_ref()
    }

    /// From the most parts to the fewest.
    fn all_divided(&self) -> impl Iterator<Item = &Search<'a, P>> {
        (0..self.divided.len()).rev().filter_map(|index| self.divided(index))
    }

    /// The search with about the fewest parts that could fit.
    fn least_divided(&self, bytes: usize) -> Option<&Search<'a, P>> {
        let fewest = self.divided.partition_point(|(parts, _)| self.whole.bytes() / parts > bytes);
        let fewest = fewest.min(self.divided.len().checked_sub(1)?);
        let first = self.divided(fewest)?;
        let next = (first.bytes() > bytes).then(|| self.divided(fewest + 1)).flatten();
        Some(next.filter(|next| next.bytes() < first.bytes()).unwrap_or(first))
    }

    /// The search with the most parts that add at most this share of the time.
    fn most_divided(&self, time: f64) -> Option<&Search<'a, P>> {
        self.all_divided().find(|search| search.first.extra_time() <= time)
    }
}

/// The quickest plan that is found within a size, or else the least.
pub(super) fn within<P: Planner>(searches: &Searches<'_, P>, bytes: usize) -> Found<P> {
    let first = &searches.whole.first;
    if first.bytes() <= bytes {
        return Rc::clone(first);
    }
    let aimed = aim_at(searches, bytes);
    let mut record = Record::new(first, bytes, aimed.as_ref().map_or(bytes, |plan| plan.bytes()));
    descend(searches, &mut record);
    // A plan below the least would have a size that is refused when it is asked for.
    if let Some(plan) = aimed.filter(|_| record.is_done()) {
        record.offer(&plan);
    }
    record.best()
}

fn aim_at<P: Planner>(searches: &Searches<'_, P>, bytes: usize) -> Option<Found<P>> {
    // Dividing is quick to try, and often enough by itself.
    let divided = searches.least_divided(bytes);
    let is_enough =
        |plan: &&Found<P>| plan.bytes() <= bytes && plan.excess == 0 && plan.extra_time() <= CHEAP_TIME;
    if let Some(plan) = divided.map(|search| &search.first).filter(is_enough) {
        return Some(Rc::clone(plan));
    }
    let is_near = divided.is_none_or(|search| search.bytes() / 2 <= bytes);
    let undivided = is_near.then(|| searches.whole.aim_at(bytes)).flatten();
    let is_cheaper = |plan: &Found<P>| undivided.as_ref().is_none_or(|other| plan.is_cheaper_than(other));
    let divided = divided.filter(|search| is_cheaper(&search.first)).and_then(|search| search.aim_at(bytes));
    divided.filter(is_cheaper).or(undivided)
}

/// Offers ever dearer plans, until the record has enough. They are the same plans whatever the budget.
fn descend<P: Planner>(searches: &Searches<'_, P>, record: &mut Record<P::Details>) {
    // Each of these is offered below in any case, so offering it early changes only when the record is done.
    let begun = searches.divided.iter().filter_map(|(_, search)| search.get()?.as_ref());
    begun.for_each(|search| record.offer(&search.first));
    if record.is_done() {
        return;
    }
    let (mut search, mut plan) = least(searches, record);
    if record.is_done() {
        return;
    }
    searches.all_divided().for_each(|search| record.offer(&search.first));
    let finest = searches.most_divided(MOST_TIME).filter(|finest| finest.parts() > search.parts());
    for other in [search].into_iter().chain(finest) {
        let smaller = other.least_at_any_price(record);
        if smaller.bytes() < plan.bytes() {
            (search, plan) = (other, smaller);
        }
    }
    for _ in 0..MOST_ROUNDS {
        let least = record.least_bytes();
        search.go_below(record);
        if record.least_bytes() == least {
            break;
        }
    }
}

/// The plan for [`Budget::Min`](super::Budget::Min), and the search that found it.
pub(super) fn least<'s, 'a, P: Planner>(
    searches: &'s Searches<'a, P>,
    record: &mut Record<P::Details>,
) -> (&'s Search<'a, P>, Found<P>) {
    let divided = searches.most_divided(DIVIDING_TIME);
    let divided = divided.map(|search| (search, search.least(record)));
    // Dividing holds all the gradients at once, which in a deep model can be more than it saves.
    let undivided = searches.whole.least(record);
    divided
        .filter(|(_, plan)| !undivided.is_clearly_smaller_than(plan))
        .unwrap_or((&searches.whole, undivided))
}

pub(super) fn min<P: Planner>(searches: &Searches<'_, P>) -> Found<P> {
    least(searches, &mut Record::unlimited(&searches.whole.first)).1
}

/// Real plans from the one at full speed down to the least, each smaller and slower than the one before.
pub(super) fn trade_offs<P: Planner>(searches: &Searches<'_, P>) -> Vec<TradeOff> {
    let (search, least) = least(searches, &mut Record::unlimited(&searches.whole.first));
    let firsts = searches.all_divided().chain([&searches.whole]).map(|search| search.first.trade_off());
    let mut points: Vec<_> = firsts.chain(search.trade_offs(least.bytes())).collect();
    points.retain(|point| point.bytes > least.bytes());
    points.push(least.trade_off());
    points.sort_by(|a, b| a.extra_time.total_cmp(&b.extra_time).then(a.bytes.cmp(&b.bytes)));
    points.dedup_by(|slower, kept| slower.bytes >= kept.bytes);
    points
}
