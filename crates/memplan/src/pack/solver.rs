//! Packs every part quickly, and then keeps working on whichever is highest.

use std::collections::{BTreeMap, BinaryHeap};

use super::bound::lower_bound;
use super::first_fit::FirstFit;
use super::meter::{Meter, Watch};
use super::orders::first_order;
use super::parts::{Part, split};
use super::portfolio::{Portfolio, Standing};
use super::problem::Problem;
use super::{Options, PackError, Packing, Progress};

pub(super) fn solve(problem: &Problem, options: &Options, watch: Watch) -> Result<Packing, PackError> {
    let (parts, mut offsets) = split(problem);
    // Items in parts are still at 0 or their pins, and those in none are where they are best.
    let settled_height = problem.height(&offsets);
    let mut work = 0;
    let mut standings: Vec<_> =
        parts.iter().map(|part| first_standing(part, &mut work)).collect::<Result<_, _>>()?;
    let known = || parts.iter().zip(&standings);
    let mut bound = known().map(|(part, best)| part.base + best.lower_bound).fold(settled_height, i64::max);
    let mut highest: BinaryHeap<_> = known().map(|(part, best)| part.base + best.height).zip(0..).collect();

    let mut meter = Meter::new(Progress { height: 0, lower_bound: 0, work }, options.work_limit, watch);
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
        let (part, best) = (&parts[index], &mut standings[index]);
        let portfolio = portfolios.entry(index).or_insert_with(|| Portfolio::new(part));
        portfolio.advance(best, goal - part.base, &mut meter)?;
        if part.base + best.height <= goal {
            portfolios.remove(&index);
        }
        bound = bound.max(part.base + best.lower_bound);
        highest.push((part.base + best.height, index));
    }

    for (part, best) in parts.iter().zip(standings) {
        part.items.iter().zip(best.offsets).for_each(|(&item, offset)| offsets[item] = part.base + offset);
    }
    let offsets = offsets.into_iter().map(|offset| offset as u64).collect();
    Ok(Packing { offsets, capacity: options.capacity, progress: meter.progress })
}

fn first_standing(part: &Part, work: &mut u64) -> Result<Standing, PackError> {
    let problem = &part.problem;
    let mut first_fit = FirstFit::new(problem);
    *work += first_fit.run(&first_order(problem)).map_err(|error| match error {
        PackError::PinsCollide(a, b) => {
            PackError::PinsCollide(part.items[a].min(part.items[b]), part.items[a].max(part.items[b]))
        }
        other => other,
    })?;
    let offsets = first_fit.offsets().to_vec();
    Ok(Standing { height: problem.height(&offsets), offsets, lower_bound: lower_bound(problem) })
}
