//! Packs every part quickly, and then keeps working on whichever is highest.

use std::collections::{BTreeMap, BinaryHeap};

use super::bound::lower_bound;
use super::first_fit::FirstFit;
use super::meter::{Meter, ProgressFn};
use super::orders::first_order;
use super::parts::{Part, split};
use super::portfolio::{Incumbent, Portfolio};
use super::problem::Problem;
use super::sweep::sweep;
use super::{Options, PackError, Packing, Progress};

/// A part's first pass of first fit is given up once it has taken so much work, and so much more for each rectangle
/// that it has placed. That happens only where thousands of buffers are live at once.
const FIRST_WORK: u64 = 50_000_000;
const FIRST_WORK_PER_PIECE: u64 = 4000;

pub(super) fn solve(problem: &Problem, options: &Options, watch: ProgressFn) -> Result<Packing, PackError> {
    let (parts, mut offsets) = split(problem);
    // Items in parts are still at 0 or their pins, and those in none are where they are best.
    let settled_height = problem.height(&offsets);
    let mut work = 0;
    let mut incumbents: Vec<_> =
        parts.iter().map(|part| first_standing(part, &mut work)).collect::<Result<_, _>>()?;
    let known = || parts.iter().zip(&incumbents);
    let mut bound = known().map(|(part, best)| part.base + best.lower_bound).fold(settled_height, i64::max);
    let height = known().map(|(part, best)| part.base + best.height).fold(settled_height, i64::max);
    let progress = Progress { height: height as u64, lower_bound: bound as u64, work };
    let mut meter = Meter::new(progress, options.work_limit, watch);
    // A sweep does not slow down in a crowd, so it makes up for the pass that was given up, whatever the limit.
    for (part, best) in parts.iter().zip(&mut incumbents).filter(|(_, best)| best.is_crowded) {
        let swept = sweep(&part.problem, |work| meter.spend_past_limit(work));
        swept.iter().for_each(|offsets| best.offer(&part.problem, offsets));
    }

    let heights = parts.iter().zip(&incumbents).map(|(part, best)| part.base + best.height);
    let mut highest: BinaryHeap<_> = heights.zip(0..).collect();
    let mut portfolios = BTreeMap::new();
    let capacity = options.capacity.map_or(0, |capacity| capacity.min(i64::MAX as u64) as i64);
    loop {
        let (height, index) = highest.pop().unwrap_or((0, 0));
        let goal = capacity.max(bound);
        meter.progress.height = height.max(settled_height) as u64;
        meter.progress.lower_bound = bound as u64;
        if height <= goal || !meter.spend(0) {
            break;
        }
        let (part, best) = (&parts[index], &mut incumbents[index]);
        let portfolio = portfolios.entry(index).or_insert_with(|| Portfolio::new(part));
        portfolio.advance(best, goal - part.base, &mut meter)?;
        if part.base + best.height <= goal {
            portfolios.remove(&index);
        }
        bound = bound.max(part.base + best.lower_bound);
        highest.push((part.base + best.height, index));
    }

    for (part, best) in parts.iter().zip(incumbents) {
        part.items.iter().zip(best.offsets).for_each(|(&item, offset)| offsets[item] = part.base + offset);
    }
    let offsets = offsets.into_iter().map(|offset| offset as u64).collect();
    Ok(Packing { offsets, capacity: options.capacity, progress: meter.progress })
}

fn first_standing(part: &Part, work: &mut u64) -> Result<Incumbent, PackError> {
    let (problem, before) = (&part.problem, *work);
    let mut first_fit = FirstFit::new(problem);
    let per_item = FIRST_WORK_PER_PIECE * problem.rectangles.len() as u64 / problem.items.len() as u64;
    let spend = |more, placed| {
        *work += more;
        *work - before < FIRST_WORK + per_item * placed as u64
    };
    let is_finished = first_fit.run(&first_order(problem), spend).map_err(|error| match error {
        PackError::PinsCollide(a, b) => {
            PackError::PinsCollide(part.items[a].min(part.items[b]), part.items[a].max(part.items[b]))
        }
        other => other,
    })?;
    let (offsets, lower_bound) = (first_fit.offsets().to_vec(), lower_bound(problem));
    Ok(Incumbent { height: problem.height(&offsets), offsets, lower_bound, is_crowded: !is_finished })
}
