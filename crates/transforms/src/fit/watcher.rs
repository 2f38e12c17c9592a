//! Telling a caller how a long search is going.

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

/// Who is told of [`Progress`]. By default, nobody.
#[derive(Clone, Default)]
pub struct ProgressCallback(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl ProgressCallback {
    /// Calls this function, on the thread that searches.
    pub fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }
}

/// What all the searches for one graph have done.
pub(super) struct Tally<'a> {
    watcher: &'a ProgressCallback,
    pub(super) plans: Cell<usize>,
    pub(super) failures: Cell<usize>,
    least: Cell<usize>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(watcher: &'a ProgressCallback) -> Self {
        Self { watcher, plans: 0.into(), failures: 0.into(), least: usize::MAX.into() }
    }

    pub(super) fn count(&self, plan_bytes: usize) {
        self.least.update(|least| least.min(plan_bytes));
        self.plans.update(|plans| plans + 1);
        if self.plans.get() > 1 {
            self.tell(false);
        }
    }

    /// There is a sound plan already, so a rewrite that fails refuses no model.
    pub(super) fn unless_failed<T, E>(&self, outcome: Result<T, E>) -> Option<T> {
        outcome.inspect_err(|_| self.failures.update(|failures| failures + 1)).ok()
    }

    pub(super) fn tell(&self, is_done: bool) {
        let progress = Progress { plans: self.plans.get(), bytes: self.least.get(), is_done };
        self.watcher.0.iter().for_each(|report| report(progress));
    }
}

impl fmt::Debug for ProgressCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgressCallback").finish_non_exhaustive()
    }
}
