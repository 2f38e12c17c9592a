//! The loop of choosing rewrites, planning them, and correcting the estimates.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use ops::Graph;
use rustc_hash::FxHashMap;

use super::batch;
use super::candidate::{BestPlans, Candidate, SIZE_TOLERANCE};
use super::chain::Chain;
use super::cost_cache::CostCache;
use super::costs::Costs;
use super::emit::{self, PriorityMap, Rewritten};
use super::limits::{MAX_CHAIN_STEPS, SearchLimits};
use super::planner::AnyPlan;
use super::profile::MemoryProfile;
use super::progress::SearchStats;
use super::report::{Rewrite, RewriteKind, TradeOff};
use super::search_space::{Choice, ChoiceKey, PeakLimit, RematTargets, SearchSpace};
use super::weights::WeightBaseline;
use crate::StorageOptions;

/// A plan below this many bytes is left whole unless there is a budget.
const WORTH_SPLITTING: usize = 1 << 18;
/// From this size on, a longer search takes little beside the runs.
const WORTH_LONG_CHAINS: usize = 32 << 20;
/// The share of the time that splitting may add and still count as free. Better cache use wins back about as much.
const FREE_TIME: f64 = 0.02;
/// The share that [`Budget::Min`](crate::Budget::Min) may add. It leaves room for errors in the estimate.
const MIN_BUDGET_TIME: f64 = 0.8;
/// The most that any budget may add.
pub(super) const MAX_TIME: f64 = 8.0;
/// How many extra plans a search may make, to replace those that add too much to the weights.
const SPARE_PLANS: usize = 8;
/// The work that a search may do on a graph of up to `USUAL_STEPS`. On a larger one it grows in proportion.
const QUICK_WORK: usize = 10_000;
const FULL_WORK: usize = 100_000;
const USUAL_STEPS: usize = 500;

const FEW_TILE_COUNTS: &[usize] = &[2, 4, 8, 16];
const ALL_TILE_COUNTS: &[usize] = &[2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

/// The back end, and what all searches of one graph share.
pub(super) struct Context<'a> {
    /// `None` if the back end fails.
    pub(super) plan: &'a dyn Fn(Graph) -> Option<AnyPlan>,
    pub(super) options: &'a StorageOptions,
    pub(super) costs: Costs<'a>,
    pub(super) stats: SearchStats<'a>,
}

/// What to do about a choice that was planned from an earlier search space. Spaces overlap, so that is common.
#[derive(Clone, Copy, PartialEq)]
enum Repeats {
    /// Plan it again. These trials are not in the sequence that decides the least size, and are not recorded.
    Replan,
    /// Use the earlier plan if that still exists.
    Reuse,
    /// Use only its measurements. The plan itself has been offered already.
    Skip,
}

/// What planning a choice showed.
struct Measured {
    /// The peak of each segment, by its first step.
    peaks: Vec<usize>,
    /// Plans are large, so only those that are still wanted elsewhere are kept.
    plan: Weak<Candidate>,
}

/// The choices that have been planned from one search space, and how many more may be.
struct Trials {
    tried: Vec<Choice>,
    left: usize,
    spare: usize,
    repeats: Repeats,
}

impl Trials {
    fn new(max_plans: usize, repeats: Repeats) -> Self {
        Self { tried: Vec::new(), left: max_plans, spare: SPARE_PLANS, repeats }
    }

    fn ignoring_weights(self) -> Self {
        Self { spare: 0, ..self }
    }

    fn contains(&self, choice: &Choice) -> bool {
        self.tried.iter().any(|old| old.has_same_rewrites(choice))
    }
}

/// The search of one graph, whose batch is whole or divided in one way.
pub(super) struct Search<'a> {
    pub(super) context: &'a Context<'a>,
    profile: MemoryProfile,
    /// The time of the graph with no rewrite at all.
    whole_cycles: u64,
    /// How the batch was divided before the profile was made, if it was.
    division: Option<Rewrite>,
    /// Tells whether a plan adds too much to the weights. It is of the best plan so far with an undivided batch.
    baseline: WeightBaseline,
    /// For the search spaces that decide the least size. One that depends on the budget must not use it, or a
    /// collision of hashes could make the least size depend on the budget too.
    cost_cache: RefCell<CostCache>,
    /// The choices that have been planned from those spaces.
    measured: RefCell<FxHashMap<ChoiceKey, Measured>>,
    /// Its plan at full speed.
    pub(super) first: Rc<Candidate>,
}

impl<'a> Search<'a> {
    /// Starts from a pruned graph and its plan with every op whole.
    pub(super) fn new(
        context: &'a Context<'a>,
        graph: Graph,
        planned: AnyPlan,
        baseline: Option<WeightBaseline>,
    ) -> Self {
        context.stats.count_plan(planned.bytes);
        let profile = MemoryProfile::new(graph, &planned, context.options);
        let cycles = (0..profile.steps.len()).map(|step| profile.cycles(step, &context.costs));
        let whole_cycles = cycles.fold(1, u64::saturating_add);
        let baseline = baseline.unwrap_or_else(|| WeightBaseline::new(&planned));
        let first =
            Rc::new(Candidate { excess_weights: baseline.excess(&planned), planned, rewrites: Vec::new() });
        Self {
            context,
            profile,
            whole_cycles,
            division: None,
            baseline,
            cost_cache: RefCell::default(),
            measured: RefCell::default(),
            first,
        }
    }

    /// Makes the rewrites that cost no time. Every compilation does this, so it looks only at short chains near the
    /// peak and at results of elementwise ops, and plans just one choice of them.
    pub(super) fn at_full_speed(self) -> Self {
        let bytes = self.bytes();
        if bytes < WORTH_SPLITTING {
            return self;
        }
        let (max_cycles, work) = (self.cycles_left(FREE_TIME), self.scaled(QUICK_WORK));
        let limits = SearchLimits {
            max_chain_steps: if bytes < WORTH_LONG_CHAINS { 6 } else { 16 },
            tile_counts: FEW_TILE_COUNTS,
            floor: bytes / 3,
            max_cycles,
            work,
        };
        let peaks = Vec::from_iter(self.profile.has_cheap_idle_tensors().then_some(bytes / 2));
        let (targets, costs) = (RematTargets { peaks, is_open_ended: false }, &self.context.costs);
        let space = SearchSpace::new(&self.profile, &limits, targets, PeakLimit::BestUnsplit, costs, None);
        let mut space = self.context.stats.count_failure(space.ok()).unwrap_or_default();
        let first = self.smallest(
            &mut space,
            max_cycles,
            Trials::new(1, Repeats::Replan),
            &mut BestPlans::unlimited(&self.first),
        );
        Self { first, ..self }
    }

    /// Compares the weights of later plans with those of the plan at full speed.
    pub(super) fn with_new_baseline(self) -> Self {
        Self { baseline: WeightBaseline::new(&self.first.planned), ..self }
    }

    /// A new search, of the same graph run on so many parts of its batch in turn.
    pub(super) fn divided(&self, parts: usize) -> Option<Self> {
        let context = self.context;
        let (graph, nodes) = context.stats.count_failure(batch::divide(&self.profile, parts).ok())?;
        (!nodes.is_empty()).then_some(())?;
        let planned = context.stats.count_failure((context.plan)(graph.clone()))?;
        let mut search = Self::new(context, graph, planned, Some(self.baseline.clone())).at_full_speed();
        let ratio = search.whole_cycles as f64 / self.whole_cycles as f64;
        let division =
            Rewrite { kind: RewriteKind::Batched { parts }, nodes, extra_time: (ratio - 1.0).max(0.0) };
        Rc::get_mut(&mut search.first)?.rewrites.insert(0, division.clone());
        Some(Self { whole_cycles: self.whole_cycles, division: Some(division), ..search })
    }

    /// Some numbers of parts that the batch can be divided into, ascending.
    pub(super) fn part_counts(&self) -> Vec<usize> {
        // Constraints name ops, which dividing replaces.
        let len =
            if self.context.options.constraints.is_empty() { batch::batch_of(&self.profile).0 } else { 0 };
        let wanted = FEW_TILE_COUNTS.iter().filter(|_| len > 1);
        // Fewer parts are as good if the largest is no larger.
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
    pub(super) fn quickest_within(&self, bytes: usize) -> Option<Rc<Candidate>> {
        const MAX_PLANS: usize = 12;
        if self.bytes() <= bytes {
            return Some(Rc::clone(&self.first));
        }
        let ends = [self.profile.live_before.first(), self.profile.live_before.last()];
        ends.into_iter().flatten().all(|&live| live / 2 <= bytes).then_some(())?;
        let (mut space, mut trials, mut limit) =
            (self.space_for(bytes, None), Trials::new(MAX_PLANS, Repeats::Replan), bytes);
        let mut best = BestPlans::new(&self.first, bytes, 0);
        while let Some(plan) = self.try_cheapest(&mut space, limit, None, &mut trials) {
            best.offer(&plan);
            let (_, peak) = plan.planned.live_bytes().peak();
            match plan.bytes().saturating_sub(bytes) {
                0 if plan.excess_weights == 0 => break,
                // Fragmentation is due to no one segment, so all must leave room for it.
                over @ 1.. if peak <= limit => limit = peak.saturating_sub(over.max(bytes / SIZE_TOLERANCE)),
                _ => {}
            }
        }
        Some(best.into_best()).filter(|plan| plan.bytes() <= bytes)
    }

    /// Looks for the smallest plan that takes about twice the time.
    pub(super) fn least(&self, best: &mut BestPlans) -> Rc<Candidate> {
        self.least_within(MIN_BUDGET_TIME, Trials::new(6, Repeats::Reuse), best)
    }

    pub(super) fn least_at_any_cost(&self, best: &mut BestPlans) -> Rc<Candidate> {
        self.least_within(MAX_TIME, Trials::new(6, Repeats::Reuse).ignoring_weights(), best)
    }

    fn least_within(&self, time: f64, trials: Trials, best: &mut BestPlans) -> Rc<Candidate> {
        best.offer(&self.first);
        if best.is_done() {
            return Rc::clone(&self.first);
        }
        self.smallest(
            &mut self.deepest_space(time, PeakLimit::BestUnsplit),
            self.cycles_left(time),
            trials,
            best,
        )
    }

    /// Plans choices from just under the least size so far down to the lowest estimate. That one need not give the
    /// smallest plan, since buffers that grow and shrink can pack badly.
    pub(super) fn go_below(&self, best: &mut BestPlans) {
        const MAX_PLANS: usize = 12;
        if best.is_done() {
            return;
        }
        let (mut limit, mut trials) =
            (best.least_bytes() - 1, Trials::new(MAX_PLANS, Repeats::Skip).ignoring_weights());
        let mut space = self.space_for(limit, Some(&mut self.cost_cache.borrow_mut()));
        for left in (1..=MAX_PLANS).rev() {
            if let Some(plan) = self.try_cheapest(&mut space, limit, None, &mut trials) {
                best.offer(&plan);
            }
            // If the estimates were too low, they have been corrected, and another choice gets this limit.
            let Some(choice) = space.cheapest(limit).filter(|_| !best.is_done()) else { break };
            if trials.contains(&choice) {
                let highest = choice.peak().min(best.least_bytes()).saturating_sub(1);
                limit = highest - highest.saturating_sub(space.lowest_limit(u64::MAX)) / left;
            }
        }
    }

    /// Some plans between the one at full speed and one of the `least` size.
    pub(super) fn trade_offs(&self, least: usize) -> Vec<TradeOff> {
        const POINTS: i32 = 8;
        let mut space = self.deepest_space(MIN_BUDGET_TIME, PeakLimit::None);
        let ratio = (least as f64 / self.bytes() as f64).powf(1.0 / f64::from(POINTS));
        let limits = (1..POINTS).map(|point| (self.bytes() as f64 * ratio.powi(point)) as usize);
        let plans = limits.filter_map(|limit| {
            self.try_cheapest(&mut space, limit, None, &mut Trials::new(1, Repeats::Replan))
        });
        plans.filter(|plan| plan.excess_weights == 0).map(|plan| plan.trade_off()).collect()
    }

    /// The cycles that rewrites may add within a share of the time, after what dividing the batch has added.
    fn cycles_left(&self, share: f64) -> u64 {
        let dividing = self.division.as_ref().map_or(0.0, |division| division.extra_time);
        (self.whole_cycles as f64 * (share - dividing)) as u64
    }

    fn scaled(&self, work: usize) -> usize {
        work / USUAL_STEPS * self.profile.steps.len().max(USUAL_STEPS)
    }

    /// A space that goes as low as rematerialisation can.
    fn deepest_space(&self, time: f64, peak_limit: PeakLimit) -> SearchSpace {
        let peaks = [0.7, 0.5, 0.35, 0.25, 0.15].map(|share| (self.profile.peak() as f64 * share) as usize);
        let targets = RematTargets { peaks: peaks.into(), is_open_ended: true };
        self.space(0, peak_limit, time, targets, Some(&mut self.cost_cache.borrow_mut()))
    }

    /// A space around one size.
    fn space_for(&self, bytes: usize, cache: Option<&mut CostCache>) -> SearchSpace {
        let peaks = [1.6, 1.25, 1.0, 0.9, 0.75, 0.5].map(|factor| (bytes as f64 * factor) as usize);
        let targets = RematTargets { peaks: peaks.into(), is_open_ended: false };
        self.space(bytes / 2, PeakLimit::Bytes(bytes), MAX_TIME, targets, cache)
    }

    fn space(
        &self,
        floor: usize,
        peak_limit: PeakLimit,
        time: f64,
        targets: RematTargets,
        cache: Option<&mut CostCache>,
    ) -> SearchSpace {
        let (max_cycles, work) = (self.cycles_left(time), self.scaled(FULL_WORK));
        let limits = SearchLimits {
            max_chain_steps: MAX_CHAIN_STEPS,
            tile_counts: ALL_TILE_COUNTS,
            floor,
            max_cycles,
            work,
        };
        self.context.stats.report(false);
        let space = SearchSpace::new(&self.profile, &limits, targets, peak_limit, &self.context.costs, cache);
        self.context.stats.count_failure(space.ok()).unwrap_or_default()
    }

    /// The smallest of some plans that add at most so much time.
    fn smallest(
        &self,
        space: &mut SearchSpace,
        cycles: u64,
        mut trials: Trials,
        best: &mut BestPlans,
    ) -> Rc<Candidate> {
        let mut smallest = Rc::clone(&self.first);
        while trials.left > 0 && !best.is_done() {
            let limit = near_lowest_limit(space, cycles);
            if limit >= smallest.bytes() + smallest.excess_weights {
                break;
            }
            let Some(plan) = self.try_cheapest(space, limit, Some(cycles), &mut trials) else { break };
            best.offer(&plan);
            if plan.is_clearly_smaller_than(&smallest) {
                smallest = plan;
            }
        }
        smallest
    }

    /// Plans the cheapest choice within a limit, and corrects its estimates. `None` if these trials have had that choice
    /// already, if it fails, or if it is [skipped](Repeats::Skip).
    ///
    /// If the limit is the lowest for some added time, `lowest_for` is that time. The limit then rises whenever a chain
    /// turns out to be impossible.
    fn try_cheapest(
        &self,
        space: &mut SearchSpace,
        mut limit: usize,
        lowest_for: Option<u64>,
        trials: &mut Trials,
    ) -> Option<Rc<Candidate>> {
        let context = self.context;
        trials.left = trials.left.checked_sub(1)?;
        let (choice, rewritten) = loop {
            let choice = space.cheapest(limit).filter(|choice| !trials.contains(choice))?;
            if trials.repeats != Repeats::Replan
                && let Some(Measured { peaks, plan }) = self.measured.borrow().get(&space.key(&choice))
                && (trials.repeats == Repeats::Skip || plan.strong_count() > 0)
            {
                space.correct(&choice, peaks);
                trials.tried.push(choice);
                return plan.upgrade();
            }
            let profile = space.profile(&choice);
            let tiled = choice.segments.iter().filter(|segment| segment.tiling.is_some());
            let chains = tiled.map(|segment| Chain::of(profile, &context.costs, segment).ok_or(*segment));
            let impossible = match chains.collect::<Result<Vec<_>, _>>() {
                Ok(chains) => break (choice, emit::rewrite(profile, &chains)),
                Err(impossible) => impossible,
            };
            space.splits_mut(&choice).remove(&impossible);
            limit = lowest_for.map_or(limit, |cycles| near_lowest_limit(space, cycles));
        };
        trials.tried.push(choice.clone());
        let plan = |Rewritten { graph, priorities }| Some(((context.plan)(graph)?, priorities));
        let (planned, priorities) = context.stats.count_failure(rewritten.ok().and_then(plan))?;
        context.stats.count_plan(planned.bytes);

        let peaks = measured_peaks(space.profile(&choice), &planned, &priorities);
        space.correct(&choice, &peaks);
        let excess_weights = self.baseline.excess(&planned);
        if excess_weights > 0 && trials.spare > 0 {
            (trials.spare, trials.left) = (trials.spare - 1, trials.left + 1);
            let worst =
                self.baseline.worst_chains(space.profile(&choice), &choice.segments, &planned, &priorities);
            space.remove_similar(&worst);
        }
        let rewrites =
            self.division.iter().cloned().chain(space.rewrites(&choice, self.whole_cycles)).collect();
        let plan = Rc::new(Candidate { planned, rewrites, excess_weights });
        if trials.repeats != Repeats::Replan {
            self.measured
                .borrow_mut()
                .insert(space.key(&choice), Measured { peaks, plan: Rc::downgrade(&plan) });
        }
        Some(plan)
    }
}

/// A little above the lowest limit for so much added time, since the last few bytes cost the most.
fn near_lowest_limit(space: &SearchSpace, cycles: u64) -> usize {
    space.lowest_limit(cycles).saturating_mul(SIZE_TOLERANCE + 1) / SIZE_TOLERANCE
}

/// The most bytes that are live in a plan during each segment, by its first step.
fn measured_peaks(profile: &MemoryProfile, planned: &AnyPlan, priorities: &PriorityMap) -> Vec<usize> {
    let mut peaks = vec![0; profile.steps.len()];
    for (&step, &live) in planned.storage.steps().iter().zip(&planned.live_bytes()[1..]) {
        if let Some(first) = priorities.segment_of(planned.graph[step].priority()) {
            peaks[first] = peaks[first].max(live);
        }
    }
    peaks
}
