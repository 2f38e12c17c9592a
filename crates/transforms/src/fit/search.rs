//! Choosing rewrites, planning them, and learning from the plan.

use std::rc::Rc;

use super::candidate::{ALIKE, Candidate, Record};
use super::chain::Chain;
use super::emit::{self, Origins, Rewritten};
use super::ladder::{Ceiling, Choice, Ladder, Targets};
use super::menu::{MOST_UNITS, Reach};
use super::sketch::Sketch;
use super::watcher::Tally;
use super::weights::Reference;
use super::{Planned, Planner, Rewrite, RewriteKind, TradeOff, batch, report};

/// A plan below this many bytes is left whole unless there is a budget.
const WORTH_SPLITTING: usize = 1 << 18;
/// The share of the time that splitting may add and still count as free. Caches give back about as much.
const FREE_TIME: f64 = 0.02;
/// The share that [`Budget::Min`](super::Budget::Min) may add. It leaves room for errors in the estimate.
const MIN_BUDGET_TIME: f64 = 0.8;
/// The most that any budget may add.
pub(super) const MOST_TIME: f64 = 8.0;
/// How many more plans a search may make, in place of those that add too much to the weights.
const SPARE_PLANS: usize = 8;
/// The work that a search may do on a graph of up to so many units. On a larger one it grows in proportion.
const QUICK_WORK: usize = 10_000;
const FULL_WORK: usize = 100_000;
const USUAL_UNITS: usize = 500;

const FEW_PIECES: &[usize] = &[2, 4, 8, 16];
const ANY_PIECES: &[usize] = &[2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

pub(super) type Found<P> = Rc<Candidate<<P as Planner>::Details>>;

/// The choices that have been planned from one ladder, and how many more may be.
struct Trials {
    tried: Vec<Choice>,
    left: usize,
    spare: usize,
}

impl Trials {
    fn new(most_plans: usize) -> Self {
        Self { tried: Vec::new(), left: most_plans, spare: SPARE_PLANS }
    }

    fn whatever_the_weights(most_plans: usize) -> Self {
        Self { spare: 0, ..Self::new(most_plans) }
    }

    fn has(&self, choice: &Choice) -> bool {
        self.tried.iter().any(|old| old.rewrites_like(choice))
    }
}

pub(super) struct Search<'a, P: Planner> {
    planner: &'a P,
    tally: &'a Tally<'a>,
    sketch: Sketch,
    /// The time of the graph with no rewrite at all.
    whole_cycles: u64,
    /// How the batch was divided before the sketch was made, if it was.
    division: Option<Rewrite>,
    /// What tells whether a plan adds too much to the weights: the best so far with an undivided batch.
    reference: Reference,
    /// Its plan at full speed.
    pub(super) first: Found<P>,
}

impl<'a, P: Planner> Search<'a, P> {
    /// Plans a graph with every op whole.
    pub(super) fn new(
        mut graph: ops::Graph,
        planner: &'a P,
        tally: &'a Tally<'a>,
        reference: Option<Reference>,
    ) -> Result<Self, P::Error> {
        graph.prune();
        let planned = planner.plan(graph.clone())?;
        tally.count(planned.bytes);
        let sketch = Sketch::new(graph, &planned, planner.storage_options());
        let cycles = (0..sketch.units.len()).map(|unit| sketch.cycles(unit, planner));
        let whole_cycles = cycles.fold(1, u64::saturating_add);
        let reference = reference.unwrap_or_else(|| Reference::new(&planned));
        let first = Rc::new(Candidate { excess: reference.excess(&planned), planned, rewrites: Vec::new() });
        Ok(Self { planner, tally, sketch, whole_cycles, division: None, reference, first })
    }

    /// Makes the rewrites that cost no time. Every compilation does this, so it looks only at short chains near the
    /// peak and at tensors that one function makes, and plans just one choice of them.
    pub(super) fn at_full_speed(self) -> Self {
        let bytes = self.bytes();
        if bytes < WORTH_SPLITTING {
            return self;
        }
        let (most_cycles, work) = (self.share_of_time(FREE_TIME), self.scaled(QUICK_WORK));
        let reach = Reach { most_units: 6, piece_counts: FEW_PIECES, floor: bytes / 3, most_cycles, work };
        let sizes = Vec::from_iter(self.sketch.holds_cheap_tensors().then_some(bytes / 2));
        let targets = Targets { sizes, is_open_ended: false };
        let ladder = Ladder::new(&self.sketch, &reach, targets, Ceiling::Lowest, self.planner);
        let mut ladder = self.tally.unless_failed(ladder).unwrap_or_default();
        let first =
            self.smallest(&mut ladder, most_cycles, Trials::new(1), &mut Record::unlimited(&self.first));
        Self { first, ..self }
    }

    /// Has later plans compared with the one at full speed.
    pub(super) fn rebased(self) -> Self {
        Self { reference: Reference::new(&self.first.planned), ..self }
    }

    /// A search of its own, for the same graph run on so many parts of its batch in turn.
    pub(super) fn divided(&self, parts: usize) -> Option<Self> {
        let (graph, nodes) = self.tally.unless_failed(batch::divide(&self.sketch, parts))?;
        (!nodes.is_empty()).then_some(())?;
        let mut search = self
            .tally
            .unless_failed(Self::new(graph, self.planner, self.tally, Some(self.reference.clone())))?
            .at_full_speed();
        let ratio = search.whole_cycles as f64 / self.whole_cycles as f64;
        let division =
            Rewrite { kind: RewriteKind::Batched { parts }, nodes, extra_time: (ratio - 1.0).max(0.0) };
        Rc::get_mut(&mut search.first)?.rewrites.insert(0, division.clone());
        Some(Self { whole_cycles: self.whole_cycles, division: Some(division), ..search })
    }

    /// Some numbers of parts that the batch can be divided into, ascending.
    pub(super) fn part_counts(&self) -> Vec<usize> {
        // Constraints name ops, which dividing replaces.
        let len = if self.planner.storage_options().constraints.is_empty() {
            batch::batch_of(&self.sketch).0
        } else {
            0
        };
        let wanted = FEW_PIECES.iter().filter(|_| len > 1);
        // Fewer parts do as well if the largest is the same.
        let mut counts: Vec<_> = wanted.map(|&parts| len.div_ceil(len.div_ceil(parts))).collect();
        counts.dedup();
        counts
    }

    pub(super) fn parts(&self) -> usize {
        if let Some(Rewrite { kind: RewriteKind::Batched { parts }, .. }) = self.division { parts } else { 1 }
    }

    /// The size of its plan at full speed.
    pub(super) fn bytes(&self) -> usize {
        self.first.bytes()
    }

    /// Looks for the quickest plan within a size. A size far below the inputs or the outputs is not tried.
    pub(super) fn aim_at(&self, bytes: usize) -> Option<Found<P>> {
        const MOST_PLANS: usize = 12;
        if self.bytes() <= bytes {
            return Some(Rc::clone(&self.first));
        }
        let ends = [self.sketch.between.first(), self.sketch.between.last()];
        ends.into_iter().flatten().all(|&held| held / 2 <= bytes).then_some(())?;
        let (mut ladder, mut trials, mut limit) = (self.ladder_for(bytes), Trials::new(MOST_PLANS), bytes);
        let mut record = Record::new(&self.first, bytes, 0);
        while let Some(plan) = self.attempt(&mut ladder, |_| limit, &mut trials) {
            record.offer(&plan);
            let peak = plan.planned.peak_bytes();
            match plan.bytes().saturating_sub(bytes) {
                0 if plan.excess == 0 => break,
                // Gaps between buffers are the fault of no one segment, so all must leave room for them.
                over @ 1.. if peak <= limit => limit = peak.saturating_sub(over.max(bytes / ALIKE)),
                _ => {}
            }
        }
        Some(record.best()).filter(|plan| plan.bytes() <= bytes)
    }

    /// Looks for the smallest plan that takes about twice the time.
    pub(super) fn least(&self, record: &mut Record<P::Details>) -> Found<P> {
        self.least_within(MIN_BUDGET_TIME, Trials::new(6), record)
    }

    pub(super) fn least_at_any_price(&self, record: &mut Record<P::Details>) -> Found<P> {
        self.least_within(MOST_TIME, Trials::whatever_the_weights(6), record)
    }

    fn least_within(&self, time: f64, trials: Trials, record: &mut Record<P::Details>) -> Found<P> {
        record.offer(&self.first);
        if record.is_done() {
            return Rc::clone(&self.first);
        }
        self.smallest(
            &mut self.lowest_ladder(time, Ceiling::Lowest),
            self.share_of_time(time),
            trials,
            record,
        )
    }

    /// Plans choices from just under the least size so far down to the lowest estimate. That one need not give the
    /// smallest plan, since buffers that grow and shrink can pack badly.
    pub(super) fn go_below(&self, record: &mut Record<P::Details>) {
        const MOST_PLANS: usize = 12;
        if record.is_done() {
            return;
        }
        let mut limit = record.least_bytes() - 1;
        let (mut ladder, mut trials) = (self.ladder_for(limit), Trials::whatever_the_weights(MOST_PLANS));
        for left in (1..=MOST_PLANS).rev() {
            if let Some(plan) = self.attempt(&mut ladder, |_| limit, &mut trials) {
                record.offer(&plan);
            }
            // A choice whose estimates were too low has been corrected, and now leaves the limit to the next.
            let Some(choice) = ladder.cheapest(limit).filter(|_| !record.is_done()) else { break };
            if trials.has(&choice) {
                let highest = choice.peak().min(record.least_bytes()).saturating_sub(1);
                limit = highest - highest.saturating_sub(ladder.lowest_limit(u64::MAX)) / left;
            }
        }
    }

    /// Some plans between the one at full speed and one of the `least` size.
    pub(super) fn trade_offs(&self, least: usize) -> Vec<TradeOff> {
        const POINTS: i32 = 8;
        let mut ladder = self.lowest_ladder(MIN_BUDGET_TIME, Ceiling::None);
        let ratio = (least as f64 / self.bytes() as f64).powf(1.0 / f64::from(POINTS));
        let limits = (1..POINTS).map(|step| (self.bytes() as f64 * ratio.powi(step)) as usize);
        limits
            .filter_map(|limit| {
                Some(
                    self.attempt(&mut ladder, |_| limit, &mut Trials::new(1))
                        .filter(|plan| plan.excess == 0)?
                        .trade_off(),
                )
            })
            .collect()
    }

    /// What is left of a share of the time.
    fn share_of_time(&self, share: f64) -> u64 {
        let dividing = self.division.as_ref().map_or(0.0, |division| division.extra_time);
        (self.whole_cycles as f64 * (share - dividing)) as u64
    }

    fn scaled(&self, work: usize) -> usize {
        work / USUAL_UNITS * self.sketch.units.len().max(USUAL_UNITS)
    }

    fn lowest_ladder(&self, time: f64, ceiling: Ceiling) -> Ladder {
        let sizes = [0.7, 0.5, 0.35, 0.25, 0.15].map(|share| (self.sketch.highest() as f64 * share) as usize);
        self.ladder(0, ceiling, time, Targets { sizes: sizes.into(), is_open_ended: true })
    }

    fn ladder_for(&self, bytes: usize) -> Ladder {
        let sizes = [1.6, 1.25, 1.0, 0.9, 0.75, 0.5].map(|factor| (bytes as f64 * factor) as usize);
        self.ladder(
            bytes / 2,
            Ceiling::Bytes(bytes),
            MOST_TIME,
            Targets { sizes: sizes.into(), is_open_ended: false },
        )
    }

    fn ladder(&self, floor: usize, ceiling: Ceiling, time: f64, targets: Targets) -> Ladder {
        let (most_cycles, work) = (self.share_of_time(time), self.scaled(FULL_WORK));
        let reach = Reach { most_units: MOST_UNITS, piece_counts: ANY_PIECES, floor, most_cycles, work };
        self.tally.tell(false);
        let ladder = Ladder::new(&self.sketch, &reach, targets, ceiling, self.planner);
        self.tally.unless_failed(ladder).unwrap_or_default()
    }

    /// The smallest of some plans that add at most so much time.
    fn smallest(
        &self,
        ladder: &mut Ladder,
        cycles: u64,
        mut trials: Trials,
        record: &mut Record<P::Details>,
    ) -> Found<P> {
        let mut best = Rc::clone(&self.first);
        let limit = |ladder: &Ladder| ladder.lowest_limit(cycles).saturating_mul(ALIKE + 1) / ALIKE;
        while trials.left > 0 && !record.is_done() && limit(ladder) < best.bytes() + best.excess {
            let Some(plan) = self.attempt(ladder, limit, &mut trials) else { break };
            record.offer(&plan);
            if plan.is_clearly_smaller_than(&best) {
                best = plan;
            }
        }
        best
    }

    /// Plans the cheapest choice within a limit, unless it was tried before, and corrects its estimates.
    fn attempt(
        &self,
        ladder: &mut Ladder,
        limit: impl Fn(&Ladder) -> usize,
        trials: &mut Trials,
    ) -> Option<Found<P>> {
        trials.left = trials.left.checked_sub(1)?;
        let (choice, rewritten) = loop {
            let choice = ladder.cheapest(limit(ladder));
            let choice = choice.filter(|choice| !trials.has(choice))?;
            let sketch = &ladder.recomputed(&choice).sketch;
            let chains = choice.segments.iter().filter(|segment| segment.seed.is_some());
            let chains = chains.map(|segment| Chain::of(sketch, segment).ok_or(*segment));
            match chains.collect::<Result<Vec<_>, _>>() {
                Ok(chains) => break (choice.clone(), emit::rewrite(sketch, &chains)),
                Err(impossible) => ladder.menu(&choice).strike(&impossible),
            }
        };
        trials.tried.push(choice.clone());
        let plan = |Rewritten { graph, origins }| Ok((self.planner.plan(graph)?, origins));
        let (planned, origins) =
            self.tally.unless_failed(rewritten.map_err(P::Error::from).and_then(plan))?;
        let peaks = measured_peaks(&ladder.recomputed(&choice).sketch, &planned, &origins);
        choice
            .segments
            .iter()
            .for_each(|segment| ladder.menu(&choice).correct(segment, peaks[segment.first]));
        self.tally.count(planned.bytes);
        let rewrites = report::rewrites(ladder.recomputed(&choice), &choice.segments, self.whole_cycles);
        let excess = self.reference.excess(&planned);
        if excess > 0 && trials.spare > 0 {
            (trials.spare, trials.left) = (trials.spare - 1, trials.left + 1);
            let sketch = &ladder.recomputed(&choice).sketch;
            ladder.avoid(&self.reference.culprits(sketch, &choice.segments, &planned, &origins));
        }
        Some(Rc::new(Candidate {
            planned,
            rewrites: self.division.iter().cloned().chain(rewrites).collect(),
            excess,
        }))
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
