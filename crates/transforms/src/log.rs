//! What each pass did, and how long it took.

use std::fmt;
use std::time::{Duration, Instant};

/// What one pass did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassRecord {
    /// The pass.
    pub name: &'static str,
    /// How long it took. Nothing is ever decided by it.
    pub time: Duration,
    /// What it changed, for people.
    pub summary: String,
}

impl fmt::Display for PassRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<12}{:>9.2} ms  {}", self.name, self.time.as_secs_f64() * 1e3, self.summary)
    }
}

/// The passes of one compilation, in order.
#[derive(Clone, Debug, Default)]
pub struct PassLog(Vec<PassRecord>);

impl PassLog {
    /// Runs a pass that gives its result and a summary, and records it.
    pub fn run<T, E>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce() -> Result<(T, String), E>,
    ) -> Result<T, E> {
        let start = Instant::now();
        let (result, summary) = pass()?;
        self.0.push(PassRecord { name, time: start.elapsed(), summary });
        Ok(result)
    }

    /// As [`run`](Self::run), for a pass that also gives the log of passes within it. They follow its own
    /// record, whose time leaves theirs out.
    #[doc(hidden)]
    pub fn run_nested<T, E>(
        &mut self,
        name: &'static str,
        pass: impl FnOnce() -> Result<(T, String, Self), E>,
    ) -> Result<T, E> {
        let start = Instant::now();
        let (result, summary, Self(inner)) = pass()?;
        let time = start.elapsed().saturating_sub(inner.iter().map(|record| record.time).sum());
        self.0.extend([PassRecord { name, time, summary }].into_iter().chain(inner));
        Ok(result)
    }

    /// The passes so far.
    pub fn records(&self) -> &[PassRecord] {
        &self.0
    }
}
