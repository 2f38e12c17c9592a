//! Choosing rewrites, planning them, and learning from the plan.

use super::chain::Chain;
use super::emit::{self, Origins, Rewritten};
use super::ladder::{Choice, Ladder};
use super::menu::Reach;
use super::sketch::Sketch;
use super::{Fitting, Planned, Planner, TradeOff, Watcher, report};

/// A plan below this many bytes is left whole unless there is a budget.
const WORTH_SPLITTING: usize = 1 << 18;
/// The share of the time that splitting may add and still count as free. Caches give back about as much.
const FREE_TIME: f64 = 0.02;
/// The share that [`Budget::Min`](super::Budget::Min) may add. It leaves room for errors in the estimate.
const MIN_BUDGET_TIME: f64 = 0.8;
/// The most that any budget may add.
const MOST_TIME: f64 = 8.0;
/// Sizes within one part in this many count as alike.
const ALIKE: usize = 32;
/// How often a search that has missed its budget tries for a little less than its least.
const MOST_DESCENTS: usize = 6;

const FEW_PIECES: &[usize] = &[2, 4, 8, 16];
const ANY_PIECES: &[usize] = &[2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

#[derive(Clone, Copy)]
enum Aim {
    /// The least time within so many bytes.
    Bytes(usize),
    /// The fewest bytes within so much added time.
    Cycles(u64),
}

/// A plan, and the choice that it was made of.
type Attempt<P> = (Planned<<P as Planner>::Details>, Choice);

pub(super) struct Search<'a, P: Planner> {
    planner: &'a P,
    watcher: &'a Watcher,
    sketch: Sketch,
    whole_cycles: u64,
    best: Planned<P::Details>,
    fitting: Fitting,
    /// A plan of this size ends the search.
    enough: usize,
}

impl<'a, P: Planner> Search<'a, P> {
    /// Plans a graph with the rewrites that cost no time. Every compilation does this, so it looks only at short
    /// chains near the peak and at tensors that one function makes, and plans just one choice of them.
    pub(super) fn at_full_speed(
        mut graph: ops::Graph,
        planner: &'a P,
        watcher: &'a Watcher,
    ) -> Result<Self, P::Error> {
        graph.prune();
        let best = planner.plan(graph.clone())?;
        let (sketch, bytes) = (Sketch::new(graph, &best, planner.storage_options()), best.bytes);
        let cycles = (0..sketch.units.len()).map(|unit| sketch.cycles(unit, planner));
        let whole_cycles = cycles.fold(1, u64::saturating_add);
        let mut search =
            Self { planner, watcher, sketch, whole_cycles, best, fitting: Fitting::none(bytes), enough: 0 };
        if bytes >= WORTH_SPLITTING {
            let most_cycles = search.share_of_time(FREE_TIME);
            let reach = Reach {
                most_units: 6,
                piece_counts: FEW_PIECES,
                floor: bytes / 3,
                most_cycles,
                work: 10_000,
            };
            let targets = Vec::from_iter(search.sketch.holds_cheap_tensors().then_some(bytes / 2));
            let mut ladder = Ladder::new(&search.sketch, &reach, &targets, planner)?;
            search.pursue(&mut ladder, Aim::Cycles(most_cycles), 1)?;
        }
        Ok(search)
    }

    pub(super) fn finish(self) -> (Planned<P::Details>, Fitting) {
        self.watcher.tell(self.fitting.plans, self.best.bytes, true);
        (self.best, self.fitting)
    }

    /// Failing the budget itself, this repeats searches that do not depend on it. So any size that one
    /// search has reported will be met when it is asked for.
    pub(super) fn within(&mut self, bytes: usize) -> Result<(), P::Error> {
        self.enough = bytes;
        if !self.is_done() {
            self.aim_at(bytes)?;
        }
        for time in [MIN_BUDGET_TIME, MOST_TIME] {
            if !self.is_done() {
                self.least_within(time)?;
            }
        }
        // A refusal names the least size, so asking for a little less than that should fail too.
        for _ in 0..MOST_DESCENTS {
            let least = self.best.bytes;
            if self.is_done()
                || self.aim_at(least - least.div_ceil(4 * ALIKE)).map(|()| self.best.bytes)? == least
            {
                break;
            }
        }
        Ok(())
    }

    fn aim_at(&mut self, bytes: usize) -> Result<(), P::Error> {
        let targets = [1.6, 1.25, 1.0, 0.9, 0.75, 0.5].map(|factor| (bytes as f64 * factor) as usize);
        let mut ladder = self.ladder(bytes / 2, MOST_TIME, &targets)?;
        self.pursue(&mut ladder, Aim::Bytes(bytes), 12)
    }

    /// Gives the ladder that it searched.
    pub(super) fn least(&mut self) -> Result<Ladder, P::Error> {
        self.least_within(MIN_BUDGET_TIME)
    }

    /// Real plans from the one at full speed down to the least, each smaller and slower than the one before.
    pub(super) fn trade_offs(mut self) -> Result<Vec<TradeOff>, P::Error> {
        const POINTS: i32 = 8;
        let point = |bytes, fitting: &Fitting| TradeOff { bytes, extra_time: fitting.extra_time() };
        let fastest = point(self.best.bytes, &self.fitting);
        let mut ladder = self.least()?;
        let mut points = vec![fastest, point(self.best.bytes, &self.fitting)];
        let ratio = (self.best.bytes as f64 / fastest.bytes as f64).powf(1.0 / f64::from(POINTS));
        for limit in (1..POINTS).map(|step| (fastest.bytes as f64 * ratio.powi(step)) as usize) {
            if let Some((planned, choice)) = self.attempt(&mut ladder, |_| limit, &mut Vec::new())? {
                points.push(TradeOff {
                    bytes: planned.bytes,
                    extra_time: choice.cycles as f64 / self.whole_cycles as f64,
                });
            }
        }
        self.finish();
        points.sort_by(|a, b| a.extra_time.total_cmp(&b.extra_time).then(a.bytes.cmp(&b.bytes)));
        points.dedup_by(|slower, kept| slower.bytes >= kept.bytes);
        Ok(points)
    }

    fn is_done(&self) -> bool {
        self.best.bytes <= self.enough
    }

    fn share_of_time(&self, share: f64) -> u64 {
        (self.whole_cycles as f64 * share) as u64
    }

    fn least_within(&mut self, time: f64) -> Result<Ladder, P::Error> {
        let targets =
            [0.7, 0.5, 0.35, 0.25, 0.15].map(|share| (self.fitting.whole_bytes as f64 * share) as usize);
        let mut ladder = self.ladder(0, time, &targets)?;
        self.pursue(&mut ladder, Aim::Cycles(self.share_of_time(time)), 6)?;
        Ok(ladder)
    }

    fn ladder(&self, floor: usize, time: f64, targets: &[usize]) -> Result<Ladder, P::Error> {
        let most_cycles = self.share_of_time(time);
        let reach = Reach { most_units: 48, piece_counts: ANY_PIECES, floor, most_cycles, work: 100_000 };
        self.watcher.tell(self.fitting.plans, self.best.bytes, false);
        Ok(Ladder::new(&self.sketch, &reach, targets, self.planner)?)
    }

    fn pursue(&mut self, ladder: &mut Ladder, aim: Aim, most_plans: usize) -> Result<(), P::Error> {
        let (mut tried, mut packing_loss) = (Vec::new(), 0);
        let wanted = if let Aim::Bytes(bytes) = aim { bytes } else { 0 };
        while tried.len() < most_plans && !self.is_done() && self.best.bytes > wanted {
            let limit = |ladder: &Ladder| match aim {
                Aim::Bytes(bytes) => bytes.saturating_sub(packing_loss),
                Aim::Cycles(cycles) => ladder.lowest_limit(cycles).saturating_mul(ALIKE + 1) / ALIKE,
            };
            if limit(ladder) >= self.best.bytes {
                break;
            }
            let Some((planned, choice)) = self.attempt(ladder, limit, &mut tried)? else { break };
            let (bytes, peak) = (planned.bytes, planned.peak_bytes());
            // Gaps between buffers are the fault of no one segment, so all must leave room for them.
            if let Aim::Bytes(budget) = aim
                && peak <= choice.limit
            {
                packing_loss = budget - peak + bytes.saturating_sub(budget).max(budget / ALIKE);
            }
            let is_smaller = match aim {
                Aim::Bytes(wanted) => bytes <= wanted,
                Aim::Cycles(_) => bytes < self.best.bytes - self.best.bytes / ALIKE,
            };
            if is_smaller || bytes <= self.enough {
                self.fitting.moves =
                    report::moves(ladder.recomputed(&choice), &choice.segments, self.whole_cycles);
                self.best = planned;
            }
        }
        Ok(())
    }

    /// Plans the cheapest choice within a limit, unless it was `tried` before, and corrects its estimates.
    fn attempt(
        &mut self,
        ladder: &mut Ladder,
        limit: impl Fn(&Ladder) -> usize,
        tried: &mut Vec<Choice>,
    ) -> Result<Option<Attempt<P>>, P::Error> {
        let (choice, rewritten) = loop {
            let choice = ladder.cheapest(limit(ladder));
            let Some(choice) = choice.filter(|choice| !tried.iter().any(|old| old.rewrites_like(choice)))
            else {
                return Ok(None);
            };
            let sketch = &ladder.recomputed(&choice).sketch;
            let chains = choice.segments.iter().filter(|segment| segment.seed.is_some());
            let chains = chains.map(|segment| Chain::of(sketch, segment).ok_or(*segment));
            match chains.collect::<Result<Vec<_>, _>>() {
                Ok(chains) => break (choice.clone(), emit::rewrite(sketch, &chains)),
                Err(impossible) => ladder.menu(&choice).strike(&impossible),
            }
        };
        tried.push(choice.clone());
        let plan = |Rewritten { graph, origins }| Ok((self.planner.plan(graph)?, origins));
        let (planned, origins) = match rewritten.map_err(P::Error::from).and_then(plan) {
            Ok(both) => both,
            // There is a sound plan already, so a rewrite that fails refuses no model. Tests should hear of it.
            Err(error) => return if cfg!(debug_assertions) { Err(error) } else { Ok(None) },
        };
        let peaks = measured_peaks(&ladder.recomputed(&choice).sketch, &planned, &origins);
        choice
            .segments
            .iter()
            .for_each(|segment| ladder.menu(&choice).correct(segment, peaks[segment.first]));
        self.fitting.plans += 1;
        self.watcher.tell(self.fitting.plans, self.best.bytes.min(planned.bytes), false);
        Ok(Some((planned, choice)))
    }
}

/// The most bytes that a plan has alive during each segment, by its first unit.
fn measured_peaks<T>(sketch: &Sketch, planned: &Planned<T>, origins: &Origins) -> Vec<usize> {
    let mut peaks = vec![0; sketch.units.len()];
    for (&step, &live) in planned.storage.steps().iter().zip(&planned.live_bytes()[1..]) {
        if let Some(first) = origins.of(planned.graph[step].priority()) {
            peaks[first] = peaks[first].max(live);
        }
    }
    peaks
}
