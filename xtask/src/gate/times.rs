//! Times beside another build's, taken in turn on one machine.
//!
//! Noise only ever adds time, so each side's best is kept. What looks slower is timed again until it does not or
//! the rounds run out, which costs a real slowdown nothing.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::workload::{Kind, Workload};

const FEWEST_ROUNDS: usize = 2;
const MOST_ROUNDS: usize = 16;

/// A time that is measured, with how much longer it may take.
#[derive(Clone, Copy)]
struct Limit {
    title: &'static str,
    factor: f64,
    /// Starting a process and touching its pages vary by about so many seconds.
    slack: f64,
}

const RUN: Limit = Limit { title: "run", factor: 1.1, slack: 0.0 };
const START: Limit = Limit { title: "start", factor: 1.2, slack: 0.005 };
const SOLVE: Limit = Limit { title: "solve", ..START };

/// The best seconds of the new build and of the old.
struct Best(Limit, [f64; 2]);

impl Best {
    fn holds(&self) -> bool {
        let Self(limit, [new, old]) = self;
        *new <= old * limit.factor + limit.slack
    }
}

pub(super) fn hold(new: &Path, old: &Path, workloads: &[Workload]) -> Result<()> {
    let mut slower = Vec::new();
    for workload in workloads {
        // This also brings the files into memory.
        time(old, workload)?;
        for best in race(|side| time([new, old][side], workload))? {
            let (name, Best(_, [new, old])) = (format!("{}: {}", workload.name, best.0.title), &best);
            println!("{name:<36}{:>6.2}  ({:.2} ms / {:.2} ms)", new / old, new * 1e3, old * 1e3);
            slower.extend((!best.holds()).then_some(name));
        }
    }
    ensure!(slower.is_empty(), "slower after {MOST_ROUNDS} rounds: {}", slower.join("; "));
    println!("Nothing is slower.");
    Ok(())
}

fn race(mut time: impl FnMut(usize) -> Result<Vec<(Limit, f64)>>) -> Result<Vec<Best>> {
    let mut bests: Vec<Best> = Vec::new();
    for round in 0..MOST_ROUNDS {
        if round >= FEWEST_ROUNDS && bests.iter().all(Best::holds) {
            break;
        }
        for side in [round % 2, 1 - round % 2] {
            let times = time(side)?;
            if bests.is_empty() {
                bests.extend(times.iter().map(|&(limit, _)| Best(limit, [f64::INFINITY; 2])));
            }
            bests
                .iter_mut()
                .zip(times)
                .for_each(|(Best(_, best), (_, seconds))| best[side] = seconds.min(best[side]));
        }
    }
    Ok(bests)
}

fn time(popfit: &Path, workload: &Workload) -> Result<Vec<(Limit, f64)>> {
    let start = Instant::now();
    let report = workload.report(
        popfit,
        match workload.kind {
            Kind::Network => "bench --threads 2 --runs 100",
            Kind::Case => "bench --threads 2 --runs 6",
            Kind::Packing => "pack",
            Kind::Scheduling => "schedule",
        },
    )?;
    if matches!(workload.kind, Kind::Packing | Kind::Scheduling) {
        return Ok(vec![(SOLVE, start.elapsed().as_secs_f64())]);
    }
    let seconds = |key: &str| report[key].as_f64().with_context(|| format!("`popfit bench` gave no {key}"));
    Ok(vec![(RUN, seconds("min_seconds")?), (START, seconds("compile_seconds")?)])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both builds are made up, and each call is held up by a random share of its time.
    fn holds(slowdown: f64, seed: u64) -> bool {
        let mut random = fastrand::Rng::with_seed(seed);
        let noisy = |side: usize| Ok(vec![(RUN, [slowdown, 1.0][side] * (1.0 + 0.3 * random.f64().powi(3)))]);
        race(noisy).unwrap().iter().all(Best::holds)
    }

    #[test]
    fn noise_passes_and_a_slowdown_does_not() {
        assert!((0..100).all(|seed| holds(1.0, seed) && !holds(1.45, seed)));
    }
}
