//! The scheduler's options and its result.

/// How hard the scheduler tries. It stops sooner when it has proved its order best.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The work that the search may do, besides passes whose cost follows the problem's size. A unit takes
    /// two or three nanoseconds, but is counted rather than timed, so every run gives the same result.
    pub work_limit: u64,
}

impl Options {
    /// Some milliseconds of search at most, for compiling at start-up.
    pub fn quick() -> Self {
        Self::with_work_limit(2_000_000)
    }

    /// Sets [`work_limit`](Self::work_limit).
    pub fn with_work_limit(work_limit: u64) -> Self {
        Self { work_limit }
    }
}

impl Default for Options {
    /// About a second of search at most.
    fn default() -> Self {
        Self::with_work_limit(300_000_000)
    }
}

/// An order of ops, with the memory that it needs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule<Id = usize> {
    /// Every op, once.
    pub order: Vec<Id>,
    /// The most bytes that are live at once: at an op, before the first or after the last.
    pub peak_bytes: u64,
    /// No order that honours the priorities, and has the same ties adjacent, has a lower peak than this.
    pub lower_bound: u64,
    /// Whether the peak is the lower bound.
    pub proven_best: bool,
}
