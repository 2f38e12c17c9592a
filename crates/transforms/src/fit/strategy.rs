//! Which searches a budget gets: of the graph as it is, or with its batch divided.

use super::search::{MIN_BUDGET_TIME, MOST_TIME, Search};
use super::{Planner, TradeOff};

/// A plan that adds no more than this share of the time is not worth bettering.
const CHEAP_TIME: f64 = 0.08;
/// The most that dividing the batch may add in a search for the least size. The rest is left to other moves.
const DIVIDING_TIME: f64 = 0.3;
/// How often a search that has missed its budget tries for less than its least, and for how much work in all.
const MOST_ROUNDS: usize = 7;
const MOST_WORK: usize = 1_000_000;

type Searched<'a, P> = Result<Search<'a, P>, <P as Planner>::Error>;

/// Failing the budget itself, this repeats searches that do not depend on it. So any size that one
/// search has reported will be met when it is asked for.
pub(super) fn within<P: Planner>(mut search: Search<'_, P>, bytes: usize) -> Searched<'_, P> {
    search.stop_at(bytes);
    if search.is_done() {
        return Ok(search);
    }
    // Dividing is quick to try, and often enough by itself.
    let counts = search.part_counts();
    let fewest =
        counts.partition_point(|&parts| search.bytes() / parts > bytes).min(counts.len().saturating_sub(1));
    let mut divided = None;
    for &parts in counts.iter().skip(fewest).take(2) {
        if !divided.as_ref().is_some_and(Search::is_done) {
            divided = search.divided(parts)?.filter(|divided| divided.bytes() < search.bytes());
        }
    }
    if let Some(divided) = divided.take_if(|divided| divided.is_done() && divided.extra_time() <= CHEAP_TIME)
    {
        return Ok(divided);
    }
    if divided.as_ref().is_none_or(|divided| divided.bytes() / 2 <= bytes) {
        search.aim_at(bytes)?;
    }
    if let Some(mut divided) =
        divided.filter(|own| !search.is_done() || own.extra_time() < search.extra_time())
    {
        divided.aim_at(bytes)?;
        if divided.is_done() && (!search.is_done() || divided.extra_time() < search.extra_time()) {
            return Ok(divided);
        }
    }
    if search.is_done() { Ok(search) } else { least_at_any_price(search) }
}

fn least_at_any_price<P: Planner>(search: Search<'_, P>) -> Searched<'_, P> {
    let mut search = least(search)?;
    let mut work = search.latest_work;
    for round in 0..MOST_ROUNDS {
        if work + search.latest_work > MOST_WORK {
            break;
        }
        let least = search.bytes();
        // A refusal names the least size, so asking for a little less than that should fail too.
        if round == 0 {
            search.least_within(MOST_TIME)?
        } else {
            search.aim_at(least - least.div_ceil(128))?
        }
        work += search.latest_work;
        if round > 0 && search.bytes() == least {
            break;
        }
    }
    Ok(search)
}

pub(super) fn least<P: Planner>(search: Search<'_, P>) -> Searched<'_, P> {
    let mut search = most_divided(&search)?.unwrap_or(search);
    search.least_within(MIN_BUDGET_TIME)?;
    Ok(search)
}

/// Real plans from the one at full speed down to the least, each smaller and slower than the one before.
pub(super) fn trade_offs<P: Planner>(mut search: Search<'_, P>) -> Result<Vec<TradeOff>, P::Error> {
    let mut points = Vec::new();
    if let Some(mut divided) = most_divided(&search)? {
        for parts in search.part_counts().into_iter().filter(|&parts| parts < divided.parts()) {
            points.extend(search.divided(parts)?.as_ref().map(Search::trade_off));
        }
        points.push(search.trade_off());
        std::mem::swap(&mut search, &mut divided);
    }
    points.extend(search.trade_offs()?);
    points.sort_by(|a, b| a.extra_time.total_cmp(&b.extra_time).then(a.bytes.cmp(&b.bytes)));
    points.dedup_by(|slower, kept| slower.bytes >= kept.bytes);
    Ok(points)
}

/// The search with the most parts that take little time, if that makes its plan smaller.
fn most_divided<'a, P: Planner>(search: &Search<'a, P>) -> Result<Option<Search<'a, P>>, P::Error> {
    for parts in search.part_counts().into_iter().rev() {
        match search.divided(parts)? {
            Some(divided) if divided.extra_time() > DIVIDING_TIME => {}
            divided => return Ok(divided.filter(|divided| divided.bytes() < search.bytes())),
        }
    }
    Ok(None)
}
