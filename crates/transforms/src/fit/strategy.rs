//! Which searches a budget gets: of the graph as it is, or with its batch divided.

use super::search::{MIN_BUDGET_TIME, MOST_TIME, Search};
use super::{Planner, TradeOff};

/// A plan that adds no more than this share of the time is not worth bettering.
const CHEAP_TIME: f64 = 0.08;
/// The most that dividing the batch may add in a search for the least size. The rest is left to other moves.
const DIVIDING_TIME: f64 = 0.4;
/// How often a search that has missed its budget tries for less than its least, and for how much work in all.
const MOST_ROUNDS: usize = 7;
const MOST_WORK: usize = 1_000_000;

/// Failing the budget itself, this repeats searches that do not depend on it. So any size that one
/// search has reported will be met when it is asked for.
pub(super) fn within<P: Planner>(mut search: Search<'_, P>, bytes: usize) -> Search<'_, P> {
    search.stop_at(bytes);
    if search.is_done() {
        return search;
    }
    // Dividing is quick to try, and often enough by itself.
    let mut divided = least_divided(&search, bytes);
    if let Some(divided) = divided.take_if(|divided| divided.is_done() && divided.extra_time() <= CHEAP_TIME)
    {
        return divided;
    }
    if divided.as_ref().is_none_or(|divided| divided.bytes() / 2 <= bytes) {
        search.aim_at(bytes);
    }
    let is_quicker = |own: &Search<'_, P>| !search.is_done() || own.extra_time() < search.extra_time();
    if let Some(mut divided) = divided.filter(is_quicker) {
        divided.aim_at(bytes);
        if divided.is_done() && is_quicker(&divided) {
            return divided;
        }
    }
    if search.is_done() { search } else { least_at_any_price(search) }
}

fn least_at_any_price<P: Planner>(search: Search<'_, P>) -> Search<'_, P> {
    let finest = most_divided(&search, MOST_TIME);
    let mut search = least(search);
    if let Some(mut finest) = finest.filter(|finest| !search.is_done() && finest.parts() > search.parts()) {
        finest.least_within(MOST_TIME);
        if finest.bytes() < search.bytes() {
            search = finest;
        }
    }
    let mut work = search.latest_work;
    for round in 0..MOST_ROUNDS {
        let least = search.bytes();
        match round {
            _ if work + search.latest_work > MOST_WORK => break,
            0 => search.least_within(MOST_TIME),
            // A refusal names the least size, so asking for a little less than that should fail too.
            _ => search.aim_at(least - least.div_ceil(128)),
        }
        work += search.latest_work;
        if round > 0 && search.bytes() == least {
            break;
        }
    }
    search
}

pub(super) fn least<P: Planner>(search: Search<'_, P>) -> Search<'_, P> {
    let mut search = most_divided(&search, DIVIDING_TIME).unwrap_or(search);
    search.least_within(MIN_BUDGET_TIME);
    search
}

/// Real plans from the one at full speed down to the least, each smaller and slower than the one before.
pub(super) fn trade_offs<P: Planner>(mut search: Search<'_, P>) -> Vec<TradeOff> {
    let mut points = Vec::new();
    if let Some(divided) = most_divided(&search, DIVIDING_TIME) {
        let coarser = search.part_counts().into_iter().filter(|&parts| parts < divided.parts());
        points.extend(coarser.filter_map(|parts| Some(search.divided(parts)?.trade_off())));
        points.push(std::mem::replace(&mut search, divided).trade_off());
    }
    points.extend(search.trade_offs());
    points.sort_by(|a, b| a.extra_time.total_cmp(&b.extra_time).then(a.bytes.cmp(&b.bytes)));
    points.dedup_by(|slower, kept| slower.bytes >= kept.bytes);
    points
}

/// The search with about the fewest parts that could fit, if that makes its plan smaller.
fn least_divided<'a, P: Planner>(search: &Search<'a, P>, bytes: usize) -> Option<Search<'a, P>> {
    let counts = search.part_counts();
    let fewest =
        counts.partition_point(|&parts| search.bytes() / parts > bytes).min(counts.len().checked_sub(1)?);
    let first = search.divided(counts[fewest]).filter(|first| first.bytes() < search.bytes())?;
    let next = counts.get(fewest + 1).filter(|_| !first.is_done()).and_then(|&parts| search.divided(parts));
    Some(next.filter(|next| next.bytes() < first.bytes()).unwrap_or(first))
}

/// The search with the most parts that add at most this share of the time, if that makes its plan smaller.
fn most_divided<'a, P: Planner>(search: &Search<'a, P>, time: f64) -> Option<Search<'a, P>> {
    let mut divided = search.part_counts().into_iter().rev().filter_map(|parts| search.divided(parts));
    divided.find(|divided| divided.extra_time() <= time && divided.bytes() < search.bytes())
}
