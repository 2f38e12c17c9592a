//! Progress reports from a long search.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

/// How far the search for a smaller plan has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// How many plans it has made.
    pub plans: usize,
    /// The size of the smallest.
    pub bytes: usize,
    /// Whether this is the last report.
    pub is_done: bool,
}

/// Receives [`Progress`] reports. The default ignores them.
#[derive(Clone, Default)]
pub struct ProgressCallback(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl ProgressCallback {
    /// Calls this function, on the thread that searches.
    pub fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }
}

/// What all the searches for one graph have done.
pub(super) struct SearchStats<'a> {
    callback: &'a ProgressCallback,
    pub(super) plans: Cell<usize>,
    pub(super) failures: Cell<usize>,
    least: Cell<usize>,
}

impl<'a> SearchStats<'a> {
    pub(super) fn new(callback: &'a ProgressCallback) -> Self {
        Self { callback, plans: 0.into(), failures: 0.into(), least: usize::MAX.into() }
    }

    pub(super) fn count_plan(&self, plan_bytes: usize) {
        self.least.update(|least| least.min(plan_bytes));
        self.plans.update(|plans| plans + 1);
        if self.plans.get() > 1 {
            self.report(false);
        }
    }

    /// Counts a rewrite or a plan that failed. That is no error, since there is a valid plan already.
    pub(super) fn count_failure<T>(&self, outcome: Option<T>) -> Option<T> {
        self.failures.update(|failures| failures + usize::from(outcome.is_none()));
        outcome
    }

    pub(super) fn report(&self, is_done: bool) {
        let progress = Progress { plans: self.plans.get(), bytes: self.least.get(), is_done };
        self.callback.0.iter().for_each(|report| report(progress));
    }
}

impl fmt::Debug for ProgressCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressCallback").finish_non_exhaustive()
    }
}
