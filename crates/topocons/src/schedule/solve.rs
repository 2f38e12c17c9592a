//! Meets a problem's demands in their order of rank: edges, priorities, ties, and then the peak.

use std::cmp::Reverse;

use super::dag::{Dag, Op, steps_of};
use super::search::{Found, minimise};
use super::ties::Tied;
use super::timeline::Timeline;
use super::{Options, Problem, Schedule, exact};
use crate::Error;

impl Problem {
    /// Finds an order, or the cycle that rules out all.
    ///
    /// Edges, phases and stages always hold. Within them, in strict order of rank:
    ///
    /// 1. Of two ops that are ready, the one with the higher priority runs first.
    /// 2. Tied ops are adjacent where they can be, and otherwise close.
    /// 3. The peak of live bytes is as low as the search can get it.
    /// 4. Lifetimes are short, and consumers follow their producers.
    pub fn solve(&self, options: &Options) -> Result<Schedule, Error> {
        let numbers = |ops: &[Op]| ops.iter().filter_map(|&op| self.number(op)).collect();
        let dag = self.dag(&[]);
        let order = dag.order_by_key(|op| op).map_err(|cycle| Error::Unschedulable(numbers(&cycle)))?;
        let work = options.work_limit.min(1 << 62) as i64;
        let found = match self.urgencies(&dag) {
            Some(urgencies) => self.by_priority(&dag, order, &urgencies, work),
            None => self.by_ties(&dag, order, work),
        };
        Ok(Schedule {
            order: numbers(&found.order),
            peak_bytes: found.peak as u64,
            lower_bound: found.bound as u64,
            proven_best: found.peak == found.bound,
        })
    }

    fn by_ties(&self, dag: &Dag, order: Vec<Op>, work: i64) -> Found {
        if self.ties.is_empty() {
            return minimise(dag, order, work);
        }
        // Most ties are adjacent at once if their first ops run late and their second ops early.
        let (mut lateness, steps) = (vec![0_i8; dag.op_count()], steps_of(&order));
        self.ties.iter().for_each(|&(before, _)| lateness[before as usize] = 1);
        self.ties.iter().for_each(|&(_, after)| lateness[after as usize] = -1);
        let near = dag.order_by_key(|op| (lateness[op as usize], steps[op as usize])).unwrap_or(order);

        let mut tied = Tied::new(dag, near);
        let loose: Vec<_> =
            self.ties.iter().filter(|&&tie| !tied.glue(tie, |op| self.is_marker(op))).collect();
        let (glued, order) = tied.into_glued();
        let found = minimise(&glued, order, work);
        if loose.is_empty() {
            return found;
        }
        let mut tied = Tied::new(&glued, found.order);
        loose.into_iter().rev().for_each(|&tie| tied.tighten(tie));
        Found::new(Timeline::new(dag, tied.into_order()), found.bound)
    }

    /// Each op's priority as a whole number, with markers above all. `None` if no two ops differ.
    fn urgencies(&self, dag: &Dag) -> Option<Vec<usize>> {
        let mut levels: Vec<_> = self.priorities.values().copied().collect();
        levels.extend(self.has_default_priority().then_some(0.0));
        levels.sort_by(f32::total_cmp);
        levels.dedup();
        let urgency = |op: Op| {
            let priority = self.priorities.get(&op).copied().unwrap_or(0.0);
            if self.is_marker(op) { levels.len() } else { levels.partition_point(|&level| level < priority) }
        };
        (levels.len() > 1).then(|| (0..dag.op_count() as Op).map(urgency).collect())
    }

    /// Solves without priorities, lets them rearrange that order, and then searches among the orders
    /// that differ from it only within runs of equal priority.
    fn by_priority(&self, dag: &Dag, order: Vec<Op>, urgencies: &[usize], work: i64) -> Found {
        let urgency = |op: Op| urgencies[op as usize];
        let free = self.by_ties(dag, order, work / 3);
        let following = |steps: Vec<u32>| {
            let order = dag.order_by_key(|op| (Reverse(urgency(op)), steps[op as usize]));
            order.expect("the problem has no cycle")
        };
        let mut ops = following(steps_of(&free.order));
        if ops == free.order {
            return free;
        }

        ops.retain(|&op| !self.is_marker(op));
        let mut runs: Vec<&[Op]> = Vec::new();
        for run in ops.chunk_by(|&a, &b| urgency(a) == urgency(b)) {
            // An op that makes a more urgent one ready has to stay the last of its run.
            if let Some(previous) =
                runs.pop_if(|previous| previous.len() > 1 && urgency(previous[0]) < urgency(run[0]))
            {
                runs.extend(<[_; 2]>::from(previous.split_at(previous.len() - 1)));
            }
            runs.push(run);
        }
        let (fenced, mut steps) = (self.dag(&runs), vec![0; dag.op_count()]);
        (1..).zip(&ops).for_each(|(step, &op)| steps[op as usize] = step);
        let order = fenced.order_by_key(|op| steps.get(op as usize)).expect("the runs are in order");
        let found = self.by_ties(&fenced, order, work / 3);

        let mut best = Timeline::new(dag, following(steps_of(&found.order)));
        if !self.ties.is_empty() {
            // Priorities may have parted ties that the first bound took for granted.
            return Found::new(best, dag.largest_footprint());
        }
        let mut work = (work / 3).min(exact::usual_work(dag));
        let proven = exact::improve(&mut best, free.bound, Some(urgencies), &mut work);
        let bound = if proven { best.peak() } else { free.bound };
        Found::new(best, bound)
    }
}
