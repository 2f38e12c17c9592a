//! Counts work against the limit, and keeps the caller informed.

use std::ops::ControlFlow;

use super::Progress;

/// The work between two calls of the caller's function.
const REPORT_INTERVAL: u64 = 1_000_000;

/// How a run of a search for a packing within some capacity has ended.
pub(super) enum Verdict {
    /// With these offsets.
    Packed(Vec<i64>),
    /// There is nothing left to try.
    Exhausted,
    /// Its share of the work is used up.
    Undecided,
}

pub(super) type ProgressFn<'a> = &'a mut dyn FnMut(&Progress) -> ControlFlow<()>;

pub(super) struct Meter<'a> {
    pub progress: Progress,
    limit: u64,
    next_report: u64,
    is_stopped: bool,
    watch: ProgressFn<'a>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(progress: Progress, limit: u64, watch: ProgressFn<'a>) -> Self {
        Self { progress, limit, next_report: 0, is_stopped: false, watch }
    }

    /// Counts `work`, and says whether more may be done.
    pub(super) fn spend(&mut self, work: u64) -> bool {
        if self.progress.work + work < self.limit {
            return self.spend_past_limit(work);
        }
        self.progress.work += work;
        false
    }

    /// The same for work that only the caller can stop.
    pub(super) fn spend_past_limit(&mut self, work: u64) -> bool {
        self.progress.work += work;
        if self.progress.work >= self.next_report && !self.is_stopped {
            self.next_report = self.progress.work + REPORT_INTERVAL;
            self.is_stopped = (self.watch)(&self.progress).is_break();
        }
        !self.is_stopped
    }
}
