//! Plans that have been made, and the best among them.

use std::rc::Rc;

use super::planner::AnyPlan;
use super::report::{Rewrite, TradeOff};

/// Sizes within 1/N of each other count as equal.
pub(super) const SIZE_TOLERANCE: usize = 32;

/// A real plan, and the rewrites that it was made with.
pub(super) struct Candidate {
    pub(super) planned: AnyPlan,
    pub(super) rewrites: Vec<Rewrite>,
    /// What it adds to the weights, or zero if that is tolerable.
    pub(super) excess_weights: usize,
}

impl Candidate {
    pub(super) fn bytes(&self) -> usize {
        self.planned.bytes
    }

    pub(super) fn extra_time(&self) -> f64 {
        self.rewrites.iter().fold(0.0, |total, one| total + one.extra_time)
    }

    pub(super) fn is_clearly_smaller_than(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|plan| plan.bytes().saturating_add(plan.excess_weights));
        own < other - other / SIZE_TOLERANCE
    }

    /// Of two plans that are both small enough, whether this is the one to take.
    pub(super) fn is_cheaper_than(&self, other: &Self) -> bool {
        (self.excess_weights, self.extra_time()) < (other.excess_weights, other.extra_time())
    }

    pub(super) fn trade_off(&self) -> TradeOff {
        TradeOff { bytes: self.bytes(), extra_time: self.extra_time() }
    }
}

/// The best of the plans that a sequence of searches has made so far.
pub(super) struct BestPlans {
    budget: usize,
    /// A plan of this size ends the sequence. Nothing else about a sequence may depend on this or on the budget.
    enough: usize,
    smallest: Rc<Candidate>,
    /// The cheapest of those within the budget.
    cheapest: Option<Rc<Candidate>>,
}

impl BestPlans {
    pub(super) fn new(first: &Rc<Candidate>, budget: usize, enough: usize) -> Self {
        let mut best = Self { budget, enough, smallest: Rc::clone(first), cheapest: None };
        best.offer(first);
        best
    }

    /// One for a sequence that runs to its end.
    pub(super) fn unlimited(first: &Rc<Candidate>) -> Self {
        Self::new(first, 0, 0)
    }

    pub(super) fn offer(&mut self, plan: &Rc<Candidate>) {
        if plan.bytes() < self.smallest.bytes() {
            self.smallest = Rc::clone(plan);
        }
        if plan.bytes() <= self.budget && self.cheapest.as_ref().is_none_or(|old| plan.is_cheaper_than(old)) {
            self.cheapest = Some(Rc::clone(plan));
        }
    }

    pub(super) fn least_bytes(&self) -> usize {
        self.smallest.bytes()
    }

    pub(super) fn is_done(&self) -> bool {
        self.least_bytes() <= self.enough
    }

    /// The cheapest plan within the budget, or else the smallest.
    pub(super) fn into_best(self) -> Rc<Candidate> {
        self.cheapest.unwrap_or(self.smallest)
    }
}
