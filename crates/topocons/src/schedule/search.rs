//! Spends a limited amount of work on lowering the peak, cheapest method first.

use std::cmp::Reverse;

use fastrand::Rng;

use super::anneal::anneal;
use super::bound::least_live_at;
use super::dag::{Dag, Op};
use super::polish::polish;
use super::timeline::Timeline;
use super::{exact, segments, starts};

/// The work of the first round of search, in passes over the segment. Each round has twice the last's.
const ROUND: i64 = 4000;

pub(super) struct Found {
    pub(super) order: Vec<Op>,
    pub(super) peak: i64,
    /// No order has a lower peak than this.
    pub(super) bound: i64,
}

impl Found {
    pub(super) fn new(timeline: Timeline, bound: i64) -> Self {
        Self { peak: timeline.peak(), order: timeline.into_order(), bound }
    }
}

/// Improves `order` one segment at a time, the highest first.
pub(super) fn minimise(dag: &Dag, order: Vec<Op>, mut work: i64) -> Found {
    let timeline = Timeline::new(dag, order);
    let (live, cuts) = (timeline.live(), segments::bottlenecks(&timeline));
    let mut bound = cuts.iter().map(|&step| live[step]).max().unwrap_or(0);
    let mut pending: Vec<_> = cuts
        .windows(2)
        .filter_map(|ends| Some((*live[ends[0] + 1..ends[1]].iter().max()?, ends[0]..=ends[1])))
        .filter(|(peak, _)| *peak > bound)
        .collect();
    pending.sort_by_key(|(peak, _)| Reverse(*peak));

    // No segment needs to go lower than another has to stay.
    let (mut order, mut goal) = (timeline.order().to_vec(), bound);
    let mut steps_left: usize = pending.iter().map(|(_, steps)| steps.clone().count()).sum();
    for (peak, steps) in pending {
        if peak <= goal {
            break;
        }
        let segment = segments::extract(&timeline, steps.clone());
        let count = segment.op_count();
        let share = (work.max(0) as i128 * count as i128 / steps_left as i128) as i64;
        let best = Timeline::new(&segment, (0..count as Op).collect());
        let mut search = Search { best, goal, bound, work: share };
        search.run();
        (goal, bound) = (goal.max(search.best.peak()), search.bound);
        (work, steps_left) = (work - share + search.work, steps_left - count);
        for (slot, &local) in order[steps.clone()].iter_mut().zip(search.best.order()) {
            *slot = timeline.order()[steps.start() + local as usize];
        }
    }

    let mut timeline = Timeline::new(dag, order);
    polish(&mut timeline, goal, &mut (100 * dag.size() as i64));
    Found::new(timeline, bound)
}

/// The search within one segment.
struct Search<'d> {
    best: Timeline<'d>,
    /// A peak that is low enough. It is never below `bound`.
    goal: i64,
    bound: i64,
    work: i64,
}

impl Search<'_> {
    fn run(&mut self) {
        let size = self.best.dag.size() as i64;
        self.start();
        let (mut round, mut rng) = (ROUND * size, Rng::with_seed(0));
        loop {
            self.spend(self.work / 8, Self::cut);
            self.spend(round.min(self.work) / 8, Self::exhaust);
            if self.is_done() || self.work < ROUND * size / 100 {
                return self.spend(self.work, Self::exhaust);
            }
            // The last round takes what is left, less a share for the other methods.
            let share = if self.work / 2 < round { self.work / 8 * 7 } else { round };
            self.spend(share, |search, work| anneal(&mut search.best, search.goal, &mut rng, work));
            round = round.saturating_mul(2);
        }
    }

    /// Takes the best of the one-pass orders, once the most promising have been polished.
    fn start(&mut self) {
        let orders = starts::candidates(&self.best).into_iter();
        let mut candidates: Vec<_> = orders.map(|order| Timeline::new(self.best.dag, order)).collect();
        candidates.sort_by_cached_key(Timeline::peak);
        for (rank, mut candidate) in candidates.into_iter().enumerate() {
            let peak = candidate.peak();
            if peak > self.goal && rank < 3 {
                self.spend(self.work / 32, |_, work| polish(&mut candidate, peak, work));
            }
            if candidate.peak() < self.best.peak() {
                self.best = candidate;
            }
        }
    }

    fn is_done(&self) -> bool {
        self.best.peak() <= self.goal
    }

    /// Gives a method so much of the work, unless the goal is reached, and takes back what it leaves.
    fn spend(&mut self, share: i64, method: impl FnOnce(&mut Self, &mut i64)) {
        if share > 0 && !self.is_done() {
            let mut left = share;
            method(self, &mut left);
            self.work -= share - left;
        }
    }

    fn raise_bound(&mut self, bound: i64) {
        (self.bound, self.goal) = (self.bound.max(bound), self.goal.max(bound));
    }

    fn exhaust(&mut self, work: &mut i64) {
        if exact::improve(&mut self.best, self.goal, None, work) {
            self.raise_bound(self.best.peak());
        }
    }

    /// Bounds the live bytes at the op where they peak, and moves to the order that meets the bound
    /// there, for as long as that lowers the peak.
    fn cut(&mut self, work: &mut i64) {
        while !self.is_done() {
            let peak = self.best.peak();
            let step = self.best.live().iter().position(|&live| live == peak).unwrap_or(0);
            let op = self.best.order()[step];
            let Some(bound) = least_live_at(self.best.dag, op, work) else { return };
            self.raise_bound(bound.bytes);
            let mut moved = Timeline::new(self.best.dag, self.best.order().to_vec());
            moved.bring_forward(bound.earlier.iter().copied().chain([op]), work, |_| true);
            moved.bring_forward(bound.earlier.into_iter(), work, |_| true);
            if moved.peak() >= peak || !moved.keeps_glue() {
                return;
            }
            self.best = moved;
        }
    }
}
