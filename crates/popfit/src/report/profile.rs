//! The time that each step takes.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use super::ipu;
use crate::text::escape_name;
use crate::{Explanation, StepInfo};

const SLOWEST_LISTED: usize = 8;
/// It keeps no more than this of each step's times, so that it does not grow with the runs.
const KEPT_RUNS: usize = 64;

/// The median time of each step over its last 64 runs. It prints as a table.
///
/// For an IPU nothing is timed, and it shows each step's estimated cycles instead.
#[derive(Clone, Debug)]
pub struct Profile {
    explanation: Explanation,
    /// For each step, its time in each run.
    seconds: Vec<Vec<f64>>,
}

impl Profile {
    /// A profile of no runs yet.
    pub fn new(explanation: Explanation) -> Self {
        Self { seconds: vec![Vec::new(); explanation.steps.len()], explanation }
    }

    /// The same times, with an explanation that has the steps. That can then be read after the runs, when memory is free.
    pub(crate) fn described_by(self, explanation: Explanation) -> Self {
        Self { explanation, ..self }
    }

    /// Whether it takes times, as it does for the host.
    pub fn is_timed(&self) -> bool {
        self.explanation.ipu.is_none()
    }

    /// Adds a run, as [`Instance::profile`](crate::Instance::profile) gives it.
    pub fn add(&mut self, times: &[Duration]) {
        self.seconds.resize(self.seconds.len().max(times.len()), Vec::new());
        self.seconds.iter_mut().zip(times).for_each(|(all, time)| {
            all.drain(..all.len().saturating_sub(KEPT_RUNS - 1));
            all.push(time.as_secs_f64());
        });
    }

    /// A list with an object for each step.
    pub fn to_json(&self) -> Value {
        let row = |(step, seconds): (&StepInfo, f64)| json!({ "node": step.node, "op": step.op, "kernel": step.method, "flops": step.flops, "seconds": seconds });
        self.explanation
            .ipu
            .as_deref()
            .map_or_else(|| self.medians().into_iter().map(row).collect(), ipu::profile_json)
    }

    fn medians(&self) -> Vec<(&StepInfo, f64)> {
        self.explanation
            .steps
            .iter()
            .zip(&self.seconds)
            .filter_map(|(step, all)| Some((step, median(all)?)))
            .collect()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.explanation.ipu, self.medians()) {
            (Some(program), _) => ipu::write_profile(f, program),
            (None, medians) if medians.is_empty() => Ok(()),
            (None, medians) => write_table(f, &medians),
        }
    }
}

/// The median of some times, if there are any.
pub fn median(times: &[f64]) -> Option<f64> {
    let mut times = times.to_vec();
    times.sort_unstable_by(f64::total_cmp);
    Some(f64::midpoint(times[times.len().checked_sub(1)? / 2], times[times.len() / 2]))
}

fn write_table(text: &mut Formatter<'_>, profile: &[(&StepInfo, f64)]) -> fmt::Result {
    let total: f64 = profile.iter().map(|(_, seconds)| seconds).sum();
    writeln!(
        text,
        "{:>5} {:>9} {:>6} {:>8}  {:<24} {:<20} {:<22} node",
        "step", "ms", "share", "GFLOP/s", "op", "kernel", "result"
    )?;
    for (number, &(StepInfo { node, op, result, method, flops, .. }, seconds)) in (1..).zip(profile) {
        let (ms, share, speed) =
            (seconds * 1e3, 100.0 * seconds / total, *flops as f64 / seconds.max(1e-9) / 1e9);
        writeln!(
            text,
            "{number:>5} {ms:>9.3} {share:>5.1}% {speed:>8.1}  {op:<24} {method:<20} {result:<22} {}",
            escape_name(node)
        )?;
    }
    // A node that was split has many steps, none of which shows what it takes.
    let mut nodes = BTreeMap::<_, (f64, usize)>::new();
    for (step, seconds) in profile {
        let (time, steps) = nodes.entry(&step.node).or_default();
        (*time, *steps) = (*time + seconds, *steps + 1);
    }
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    writeln!(text, "\n{:>5} {:>9} {:>6}  the slowest nodes", "steps", "ms", "share")?;
    for (node, (seconds, steps)) in nodes.into_iter().take(SLOWEST_LISTED) {
        writeln!(
            text,
            "{steps:>5} {:>9.3} {:>5.1}%  {}",
            seconds * 1e3,
            100.0 * seconds / total,
            escape_name(node)
        )?;
    }
    writeln!(text)
}
