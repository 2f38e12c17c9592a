//! Telling a caller how a long search is going.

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
pub struct Watcher(Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Watcher {
    /// Calls this function, on the thread that searches.
    pub fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    pub(super) fn tell(&self, plans: usize, bytes: usize, is_done: bool) {
        self.0.iter().for_each(|report| report(Progress { plans, bytes, is_done }));
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}
