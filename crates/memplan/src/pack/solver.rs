//! Tries orders of first fit until one is good enough.

use std::cmp::Reverse;

use super::bound::lower_bound;
use super::first_fit::FirstFit;
use super::meter::{Meter, Watch};
use super::problem::Problem;
use super::{Options, PackError, Packing, Progress};

/// How many orders are tried.
const ROUNDS: usize = 32;

pub(super) fn solve(problem: &Problem, options: &Options, watch: Watch) -> Result<Packing, PackError> {
    let items = &problem.items;
    let bound = lower_bound(problem);
    let goal = options.capacity.unwrap_or(0).clamp(bound as u64, i64::MAX as u64) as i64;
    let mut order: Vec<usize> = (0..items.len()).filter(|&item| items[item].pin.is_none()).collect();
    order.sort_by_key(|&item| (items[item].hint.unwrap_or(i64::MAX), Reverse(items[item].size)));
    let mut first_fit = FirstFit::new(problem);
    let work = first_fit.run(&order)?;
    let mut best = first_fit.offsets().to_vec();
    let progress = Progress { height: problem.height(&best) as u64, lower_bound: bound as u64, work };
    let mut meter = Meter::new(progress, options.work_limit, watch);
    for _ in 0..ROUNDS {
        if meter.progress.height <= goal as u64 || !meter.spend(0) {
            break;
        }
        order.sort_by_key(|&item| first_fit.offsets()[item] + items[item].size <= goal);
        meter.progress.work += first_fit.run(&order)?;
        let height = problem.height(first_fit.offsets()) as u64;
        if height < meter.progress.height {
            meter.progress.height = height;
            best.copy_from_slice(first_fit.offsets());
        }
    }
    let offsets = best.into_iter().map(|offset| offset as u64).collect();
    Ok(Packing { offsets, capacity: options.capacity, progress: meter.progress })
}
