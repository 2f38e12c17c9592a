//! Choosing rewrites, planning them, and learning from the plan.

use super::chain::Chain;
use super::emit::{self, Origins, Rewritten};
use super::ladder::{Ceiling, Choice, Ladder};
use super::menu::Reach;
use super::sketch::Sketch;
use super::watcher::Tally;
use super::{Fitting, Move, MoveKind, Planned, Planner, TradeOff, batch, report};

/// A plan below this many bytes is left whole unless there is a budget.
const WORTH_SPLITTING: usize = 1 << 18;
/// The share of the time that splitting may add and still count as free. Caches give back about as much.
const FREE_TIME: f64 = 0.02;
/// The share that [`Budget::Min`](super::Budget::Min) may add. It leaves room for errors in the estimate.
pub(super) const MIN_BUDGET_TIME: f64 = 0.8;
/// The most that any budget may add.
pub(super) const MOST_TIME: f64 = 8.0;
/// Sizes within one part in this many count as alike.
const ALIKE: usize = 32;
/// The most steps that dividing a batch may come to.
const MOST_DIVIDED_STEPS: usize = 2500;
const WORK_PER_STEP: usize = 300;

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
    tally: &'a Tally<'a>,
    sketch: Sketch,
    /// The time of the graph with no rewrite at all.
    whole_cycles: u64,
    /// How the batch was divided before the sketch was made, if it was.
    division: Option<Move>,
    best: Planned<P::Details>,
    fitting: Fitting,
    /// A plan of this size ends the search.
    enough: usize,
    /// About how much work its latest look for a plan took.
    pub(super) latest_work: usize,
}

impl<'a, P: Planner> Search<'a, P> {
    /// Plans a graph with the rewrites that cost no time. Every compilation does this, so it looks only at short
    /// chains near the peak and at tensors that one function makes, and plans just one choice of them.
    pub(super) fn at_full_speed(
        mut graph: ops::Graph,
        planner: &'a P,
        tally: &'a Tally<'a>,
    ) -> Result<Self, P::Error> {
        graph.prune();
        let best = planner.plan(graph.clone())?;
        tally.count(best.bytes);
        let (sketch, bytes) = (Sketch::new(graph, &best, planner.storage_options()), best.bytes);
        let cycles = (0..sketch.units.len()).map(|unit| sketch.cycles(unit, planner));
        let whole_cycles = cycles.fold(1, u64::saturating_add);
        let mut search = Self {
            planner,
            tally,
            sketch,
            whole_cycles,
            division: None,
            best,
            fitting: Fitting::none(bytes),
            enough: 0,
            latest_work: 0,
        };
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
            let ladder =
                tally.unless_failed(Ladder::new(&search.sketch, &reach, &targets, Ceiling::Lowest, planner));
            search.pursue(&mut ladder.unwrap_or_default(), Aim::Cycles(most_cycles), 1);
        }
        Ok(search)
    }

    pub(super) fn finish(self) -> (Planned<P::Details>, Fitting) {
        self.tally.tell(true);
        let (plans, failed_plans) = (self.tally.plans.get(), self.tally.failures.get());
        (self.best, Fitting { plans, failed_plans, ..self.fitting })
    }

    /// A search of its own, for the same graph run on so many parts of its batch in turn.
    pub(super) fn divided(&self, parts: usize) -> Option<Self> {
        let (graph, nodes) = self.tally.unless_failed(batch::divide(&self.sketch, parts))?;
        (!nodes.is_empty()).then_some(())?;
        let mut search = self.tally.unless_failed(Self::at_full_speed(graph, self.planner, self.tally))?;
        let ratio = search.whole_cycles as f64 / self.whole_cycles as f64;
        let division = Move { kind: MoveKind::Batched { parts }, nodes, extra_time: (ratio - 1.0).max(0.0) };
        search.fitting.moves.insert(0, division.clone());
        search.fitting.whole_bytes = self.fitting.whole_bytes;
        Some(Self {
            whole_cycles: self.whole_cycles,
            division: Some(division),
            enough: self.enough,
            ..search
        })
    }

    /// Some numbers of parts that the batch can be divided into, ascending.
    pub(super) fn part_counts(&self) -> Vec<usize> {
        // Constraints name ops, which dividing replaces.
        let len = if self.planner.storage_options().constraints.is_empty() {
            batch::batch_of(&self.sketch).0
        } else {
            0
        };
        let most = (MOST_DIVIDED_STEPS / self.sketch.units.len().max(1)).max(2);
        let wanted = FEW_PIECES.iter().filter(|&&parts| parts <= most && len > 1);
        // Fewer parts do as well if the largest is the same.
        let mut counts: Vec<_> = wanted.map(|&parts| len.div_ceil(len.div_ceil(parts))).collect();
        counts.dedup();
        counts
    }

    pub(super) fn parts(&self) -> usize {
        if let Some(Move { kind: MoveKind::Batched { parts }, .. }) = self.division { parts } else { 1 }
    }

    /// The size of the best plan so far.
    pub(super) fn bytes(&self) -> usize {
        self.best.bytes
    }

    pub(super) fn extra_time(&self) -> f64 {
        self.fitting.extra_time()
    }

    pub(super) fn trade_off(&self) -> TradeOff {
        TradeOff { bytes: self.bytes(), extra_time: self.extra_time() }
    }

    pub(super) fn stop_at(&mut self, bytes: usize) {
        self.enough = bytes;
    }

    pub(super) fn is_done(&self) -> bool {
        self.best.bytes <= self.enough
    }

    /// Looks for the quickest plan within a size. One that misses it is not kept, and a size far below the
    /// inputs or the outputs is not tried.
    pub(super) fn aim_at(&mut self, bytes: usize) {
        let ends = [self.sketch.between.first(), self.sketch.between.last()];
        if !self.is_done() && ends.into_iter().flatten().all(|&held| held / 2 <= bytes) {
            let targets = [1.6, 1.25, 1.0, 0.9, 0.75, 0.5].map(|factor| (bytes as f64 * factor) as usize);
            let mut ladder = self.ladder(bytes / 2, Ceiling::Bytes(bytes), MOST_TIME, &targets);
            self.pursue(&mut ladder, Aim::Bytes(bytes), 12);
        }
    }

    /// Looks for the smallest plan that adds at most this share of the time.
    pub(super) fn least_within(&mut self, time: f64) {
        if !self.is_done() {
            self.descend(time, Ceiling::Lowest);
        }
    }

    /// The best plan so far, the least, and some between them.
    pub(super) fn trade_offs(mut self) -> Vec<TradeOff> {
        const POINTS: i32 = 8;
        let fastest = self.trade_off();
        let mut ladder = self.descend(MIN_BUDGET_TIME, Ceiling::None);
        let mut points = vec![fastest, self.trade_off()];
        let ratio = (self.best.bytes as f64 / fastest.bytes as f64).powf(1.0 / f64::from(POINTS));
        for limit in (1..POINTS).map(|step| (fastest.bytes as f64 * ratio.powi(step)) as usize) {
            if let Some((planned, choice)) = self.attempt(&mut ladder, |_| limit, &mut Vec::new()) {
                let extra_time = self.dividing_time() + choice.cycles as f64 / self.whole_cycles as f64;
                points.push(TradeOff { bytes: planned.bytes, extra_time });
            }
        }
        self.finish();
        points
    }

    fn dividing_time(&self) -> f64 {
        self.division.as_ref().map_or(0.0, |division| division.extra_time)
    }

    /// What is left of a share of the time.
    fn share_of_time(&self, share: f64) -> u64 {
        (self.whole_cycles as f64 * (share - self.dividing_time())) as u64
    }

    fn descend(&mut self, time: f64, ceiling: Ceiling) -> Ladder {
        let targets =
            [0.7, 0.5, 0.35, 0.25, 0.15].map(|share| (self.sketch.highest() as f64 * share) as usize);
        let mut ladder = self.ladder(0, ceiling, time, &targets);
        self.pursue(&mut ladder, Aim::Cycles(self.share_of_time(time)), 6);
        ladder
    }

    fn ladder(&mut self, floor: usize, ceiling: Ceiling, time: f64, targets: &[usize]) -> Ladder {
        let most_cycles = self.share_of_time(time);
        let reach = Reach { most_units: 48, piece_counts: ANY_PIECES, floor, most_cycles, work: 100_000 };
        self.tally.tell(false);
        let ladder = self
            .tally
            .unless_failed(Ladder::new(&self.sketch, &reach, targets, ceiling, self.planner))
            .unwrap_or_default();
        // Recomputing and planning take a time that grows with the graph.
        self.latest_work = ladder.work() + WORK_PER_STEP * self.sketch.units.len();
        ladder
    }

    fn pursue(&mut self, ladder: &mut Ladder, aim: Aim, most_plans: usize) {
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
            let Some((planned, choice)) = self.attempt(ladder, limit, &mut tried) else { break };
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
                let moves = report::moves(ladder.recomputed(&choice), &choice.segments, self.whole_cycles);
                self.fitting.moves = self.division.iter().cloned().chain(moves).collect();
                self.best = planned;
            }
        }
    }

    /// Plans the cheapest choice within a limit, unless it was `tried` before, and corrects its estimates.
    fn attempt(
        &mut self,
        ladder: &mut Ladder,
        limit: impl Fn(&Ladder) -> usize,
        tried: &mut Vec<Choice>,
    ) -> Option<Attempt<P>> {
        let (choice, rewritten) = loop {
            let choice = ladder.cheapest(limit(ladder));
            let choice = choice.filter(|choice| !tried.iter().any(|old| old.rewrites_like(choice)))?;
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
        let (planned, origins) =
            self.tally.unless_failed(rewritten.map_err(P::Error::from).and_then(plan))?;
        let peaks = measured_peaks(&ladder.recomputed(&choice).sketch, &planned, &origins);
        choice
            .segments
            .iter()
            .for_each(|segment| ladder.menu(&choice).correct(segment, peaks[segment.first]));
        self.tally.count(planned.bytes);
        Some((planned, choice))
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
