//! Choosing rewrites, planning them, and learning from the plan.

use ops::Signature;

use super::chain::Chain;
use super::emit::{self, Origins};
use super::menu::{Menu, Reach, Segment};
use super::sketch::Sketch;
use super::{Fitting, Planned, Planner, report};

/// A plan below this many bytes is left whole unless there is a budget.
const WORTH_SPLITTING: usize = 1 << 18;
/// The share of the time that splitting may add and still count as free. Caches give back about as much.
const FREE_TIME: f64 = 0.02;
/// The share that [`Budget::Min`](super::Budget::Min) may add. It leaves room for errors in the estimate.
const DOUBLE_TIME: f64 = 0.8;
/// Sizes within one part in this many count as alike.
const ALIKE: usize = 32;

const FEW_PIECES: &[usize] = &[2, 4, 8, 16];
const ANY_PIECES: &[usize] = &[2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

#[derive(Clone, Copy)]
enum Aim {
    /// The least time within so many bytes.
    Bytes(usize),
    /// The fewest bytes within so much added time.
    Cycles(u64),
}

pub(super) struct Search<'p, P: Planner> {
    planner: &'p P,
    best: Planned<P::Details>,
    fitting: Fitting,
    whole_cycles: u64,
    /// A plan of this size ends the search.
    enough: usize,
}

impl<'p, P: Planner> Search<'p, P> {
    pub(super) fn new(planner: &'p P, whole: Planned<P::Details>, sketch: &Sketch) -> Self {
        let cycles = sketch.units.iter().filter_map(|unit| {
            Some(planner.cycles(sketch.graph[unit.lead].op(), &Signature::of(&sketch.graph, unit.lead).ok()?))
        });
        let whole_cycles = cycles.fold(1, u64::saturating_add);
        Self { planner, fitting: Fitting::none(whole.bytes), best: whole, whole_cycles, enough: 0 }
    }

    pub(super) fn finish(self) -> (Planned<P::Details>, Fitting) {
        (self.best, self.fitting)
    }

    /// Every compilation does this, so it looks only at short chains near the peak, and plans little.
    pub(super) fn at_full_speed(&mut self, sketch: &Sketch) -> Result<(), P::Error> {
        let (bytes, most_cycles) = (self.best.bytes, self.share_of_time(FREE_TIME));
        if bytes < WORTH_SPLITTING {
            return Ok(());
        }
        let reach =
            Reach { most_units: 6, piece_counts: FEW_PIECES, floor: bytes / 3, most_cycles, work: 10_000 };
        self.pursue(sketch, &reach, Aim::Cycles(most_cycles), 1)
    }

    /// Failing the budget itself, this repeats searches that do not depend on it. So any size that one
    /// search has reported will be met when it is asked for.
    pub(super) fn within(&mut self, sketch: &Sketch, bytes: usize) -> Result<(), P::Error> {
        self.enough = bytes;
        self.pursue(sketch, &Self::wide_reach(bytes / 2, u64::MAX), Aim::Bytes(bytes), 12)?;
        self.least(sketch)?;
        self.pursue(sketch, &Self::wide_reach(0, u64::MAX), Aim::Cycles(u64::MAX), 6)
    }

    pub(super) fn least(&mut self, sketch: &Sketch) -> Result<(), P::Error> {
        let most_cycles = self.share_of_time(DOUBLE_TIME);
        self.pursue(sketch, &Self::wide_reach(0, most_cycles), Aim::Cycles(most_cycles), 6)
    }

    fn wide_reach(floor: usize, most_cycles: u64) -> Reach {
        Reach { most_units: 48, piece_counts: ANY_PIECES, floor, most_cycles, work: 300_000 }
    }

    fn share_of_time(&self, share: f64) -> u64 {
        (self.whole_cycles as f64 * share) as u64
    }

    fn pursue(
        &mut self,
        sketch: &Sketch,
        reach: &Reach,
        aim: Aim,
        most_plans: usize,
    ) -> Result<(), P::Error> {
        if self.best.bytes <= self.enough {
            return Ok(());
        }
        let mut menu = Menu::new(sketch, reach, self.planner);
        let (mut tried, mut packing_loss) = (Vec::new(), 0);
        while tried.len() < most_plans && self.best.bytes > self.enough {
            let limit = match aim {
                Aim::Bytes(bytes) => bytes.saturating_sub(packing_loss),
                Aim::Cycles(cycles) => menu.lowest_limit(cycles).saturating_mul(ALIKE + 1) / ALIKE,
            };
            let Some(choice) = menu.cheapest(limit).filter(|_| limit < self.best.bytes) else { break };
            let Some(chains) = work_out(sketch, &choice, &mut menu) else { continue };
            let seeds: Vec<_> = chains.iter().map(|chain| (chain.first, chain.seed)).collect();
            if tried.contains(&seeds) {
                break;
            }
            tried.push(seeds);

            let rewritten = emit::rewrite(sketch, &chains)?;
            let planned = self.planner.plan(rewritten.graph)?;
            let peaks = measured_peaks(sketch, &planned, &rewritten.origins);
            choice.iter().for_each(|segment| menu.correct(segment, peaks[segment.first]));
            let (bytes, peak) = (planned.bytes, planned.storage.peak_bytes());
            self.fitting.plans += 1;
            let is_better = match aim {
                Aim::Bytes(budget) => bytes <= budget,
                Aim::Cycles(_) => bytes < self.best.bytes - self.best.bytes / ALIKE || bytes <= self.enough,
            };
            if is_better {
                self.fitting.moves = report::splits(sketch, &choice, self.whole_cycles);
                self.best = planned;
            }
            // Gaps between buffers are the fault of no one segment, so all must leave room for them.
            if let Aim::Bytes(budget) = aim
                && peak <= limit
            {
                packing_loss = budget - peak + bytes.saturating_sub(budget).max(budget / ALIKE);
            }
        }
        Ok(())
    }
}

/// The chosen chains with all their pieces. One that fails is struck from the menu.
fn work_out<'s>(sketch: &'s Sketch, choice: &[Segment], menu: &mut Menu) -> Option<Vec<Chain<'s>>> {
    let chain = |(segment, seed): (&Segment, _)| {
        let start = Chain::new(sketch, seed, usize::MAX);
        let chain = (segment.first..segment.last).fold(start, |chain, _| chain?.grown());
        if chain.is_none() {
            menu.strike(segment);
        }
        chain
    };
    let chains: Vec<_> =
        choice.iter().filter_map(|segment| Some((segment, segment.seed?))).map(chain).collect();
    chains.into_iter().collect()
}

/// The most bytes that a plan has alive during each segment, by its first unit.
fn measured_peaks<T>(sketch: &Sketch, planned: &Planned<T>, origins: &Origins) -> Vec<usize> {
    let mut peaks = vec![0; sketch.units.len()];
    for (&step, &live) in planned.storage.steps().iter().zip(&planned.storage.live_bytes()[1..]) {
        if let Some(first) = origins.of(planned.graph[step].priority()) {
            peaks[first] = peaks[first].max(live);
        }
    }
    peaks
}
