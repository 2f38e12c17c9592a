//! Rematerialisation: computing a tensor again at its next use, rather than keeping it live until then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use ir_core::{OpId, TensorId};
use ops::Builder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::costs::Costs;
use super::limits::{MAX_CHAIN_STEPS, SearchLimits};
use super::profile::{MemoryProfile, Step};
use super::report::{Rewrite, RewriteKind};
use super::tiler::rearranges;
use crate::Error;

/// The most ops that are run again for one tensor.
const MAX_OPS: usize = 48;
/// An operand is kept live instead of being recomputed too, if it is smaller than the tensor by this factor.
const SMALL_OPERAND: usize = 3;
/// A tensor that is idle for so many steps is worth dropping even if recomputing it takes much memory, since the
/// recomputation can be split.
const LONG_IDLE_STEPS: usize = 12;
/// So many visits to a tensor count as one unit of [work](SearchLimits::work).
const VISITS_PER_WORK: usize = 200;

/// An unread copy is postponed only so often. Otherwise two operands of one op could displace each other for ever.
const MAX_GENERATIONS: usize = 2;
/// A round scans the whole profile. To keep the number of rounds constant, each may make one rewrite per so many steps.
const STEPS_PER_REWRITE: usize = 128;
/// The rewrites of one round at one peak cost at most so many times as much per byte as the cheapest.
const COST_SPREAD: f64 = 1.25;

/// A way to rematerialise one tensor.
struct Remat {
    tensor: TensorId,
    /// The step of its next use.
    next_use: usize,
    /// The ops to run again, each with its step.
    ops: BTreeSet<(usize, usize, OpId)>,
    /// The tensor with its views, and all else that those ops read.
    dropped: FxHashSet<TensorId>,
    read: Vec<TensorId>,
    saved: usize,
    cycles: u64,
}

/// The live bytes that every step is to be brought down to.
struct PeakTarget {
    target: usize,
    /// The anchors of the steps that no rewrite lowers.
    exhausted: FxHashSet<OpId>,
}

impl PeakTarget {
    /// Splits may still lower the step, but not below what is live all around it. So the target rises to that.
    fn give_up(&mut self, profile: &MemoryProfile, step: usize) {
        self.exhausted.insert(profile.steps[step].anchor);
        let around = profile.live_before[..profile.live_before.len().min(step + MAX_CHAIN_STEPS)]
            .iter()
            .skip(step.saturating_sub(MAX_CHAIN_STEPS));
        self.target = self.target.max(around.copied().min().unwrap_or(0));
    }
}

/// Rewrites that can be made together, since none drops what another reads.
#[derive(Default)]
struct Round {
    remats: Vec<Remat>,
    dropped: FxHashSet<TensorId>,
    read: FxHashSet<TensorId>,
    cycles: u64,
}

impl Round {
    fn admits(&self, remat: &Remat) -> bool {
        remat.dropped.iter().all(|tensor| !self.read.contains(tensor))
            && remat.read.iter().all(|tensor| !self.dropped.contains(tensor))
    }

    fn add(&mut self, remat: Remat) {
        self.dropped.extend(&remat.dropped);
        self.read.extend(&remat.read);
        self.cycles += remat.cycles;
        self.remats.push(remat);
    }
}

/// For each round, each tensor that it rematerialised, with the step of its next use and the ops that were copied.
pub(super) type History = Vec<Rc<[(TensorId, usize, Vec<OpId>)]>>;

/// A profile in which some tensors are rematerialised.
#[derive(Clone, Debug)]
pub(super) struct Variant {
    pub(super) profile: MemoryProfile,
    pub(super) cycles: u64,
    /// Each with its time in cycles.
    pub(super) rewrites: Vec<(Rewrite, u64)>,
    /// The rounds that made it. Two variants of one profile with the same history are equal.
    pub(super) history: History,
    /// How many tensors have been looked at so far.
    visits: usize,
    /// Long idle ranges whose tensors cannot be rematerialised in the current profile.
    rejected: FxHashMap<TensorId, Range<usize>>,
}

impl Variant {
    pub(super) fn new(profile: MemoryProfile) -> Self {
        Self {
            profile,
            cycles: 0,
            rewrites: Vec::new(),
            history: Vec::new(),
            visits: 0,
            rejected: FxHashMap::default(),
        }
    }

    /// Lowers the live bytes at every step towards `target`, the highest first, and always by the rewrite that costs
    /// the least time per byte.
    pub(super) fn lower_to(
        &mut self,
        target: usize,
        max_rewrites: usize,
        limits: &SearchLimits,
        costs: &Costs<'_>,
    ) -> Result<(), Error> {
        let mut goal = PeakTarget { target, exhausted: FxHashSet::default() };
        let enough = self.rewrites.len().saturating_add(max_rewrites);
        for _ in 0..2 * self.profile.steps.len() {
            if self.visits > limits.work * VISITS_PER_WORK || self.rewrites.len() == enough {
                break;
            }
            let Some(round) = self.round(&mut goal, enough - self.rewrites.len(), limits, costs) else {
                break;
            };
            self.apply(&round.remats)?;
        }
        Ok(())
    }

    /// Some rewrites for the highest steps. `None` if no step above the target can be lowered.
    fn round(
        &mut self,
        goal: &mut PeakTarget,
        max_rewrites: usize,
        limits: &SearchLimits,
        costs: &Costs<'_>,
    ) -> Option<Round> {
        let profile = &self.profile;
        self.visits += profile.graph.tensor_bound();
        let at_once = (profile.steps.len() / STEPS_PER_REWRITE).max(1);
        let (target, max_rewrites) = (goal.target, max_rewrites.min(at_once));
        let is_open = |&step: &usize| {
            profile.live_during[step] > target && !goal.exhausted.contains(&profile.steps[step].anchor)
        };
        let mut peaks: Vec<_> = (0..profile.steps.len()).filter(is_open).collect();
        let height = |&step: &usize| Reverse((profile.live_during[step], step));
        if peaks.len() > at_once {
            peaks.select_nth_unstable_by_key(at_once, height);
            peaks.truncate(at_once);
        }
        peaks.sort_unstable_by_key(height);
        peaks.first()?;

        let idle = |tensor| Some(profile.def(tensor)? + 1..profile.last_use(tensor)?);
        let held =
            profile.graph.tensors().map(|(tensor, _)| tensor).filter(|&tensor| profile.bytes(tensor) > 0);
        let idle_ranges: Vec<_> = held.filter_map(|tensor| Some((tensor, idle(tensor)?))).collect();
        let mut round = Round::default();
        for peak in peaks {
            let lowers = |remat: &Remat| profile.def(remat.tensor) < Some(peak) && peak < remat.next_use;
            if round.remats.len() == max_rewrites || round.remats.iter().any(lowers) {
                continue;
            }
            let spare = limits.max_cycles.saturating_sub(self.cycles);
            let mut remats = Vec::new();
            for &(tensor, _) in idle_ranges.iter().filter(|(_, idle)| idle.contains(&peak)) {
                let is_rejected = self.rejected.get(&tensor).is_some_and(|idle| idle.contains(&peak));
                let Some(idle) = (!is_rejected).then(|| IdleRange::new(profile, tensor, peak)).flatten()
                else {
                    continue;
                };
                match Remat::new(profile, &idle, costs, &mut self.visits)
                    .filter(|remat| remat.cycles <= spare)
                {
                    Some(remat) => remats.push(remat),
                    None if idle.is_long => _ = self.rejected.insert(tensor, idle.steps),
                    None => {}
                }
            }
            remats.sort_by(|a, b| a.cycles_per_byte().total_cmp(&b.cycles_per_byte()));
            let Some(max_cost) = remats.first().map(|cheapest| cheapest.cycles_per_byte() * COST_SPREAD)
            else {
                goal.give_up(profile, peak);
                continue;
            };
            let mut excess = profile.live_during[peak] - target;
            for remat in remats.into_iter().take_while(|remat| remat.cycles_per_byte() <= max_cost) {
                let is_wanted = excess > 0 && round.remats.len() < max_rewrites;
                if is_wanted && round.cycles + remat.cycles <= spare && round.admits(&remat) {
                    excess = excess.saturating_sub(remat.saved);
                    round.add(remat);
                }
            }
        }
        Some(round)
    }

    fn apply(&mut self, remats: &[Remat]) -> Result<(), Error> {
        if remats.is_empty() {
            return Ok(());
        }
        let describe =
            |remat: &Remat| (remat.tensor, remat.next_use, remat.ops.iter().map(|&(.., op)| op).collect());
        self.history.push(remats.iter().map(describe).collect());
        let mut added = BTreeMap::<usize, Vec<Step>>::new();
        for remat in remats {
            added.entry(remat.next_use).or_default().extend(self.copy_ops(remat)?);
        }
        for (number, step) in std::mem::take(&mut self.profile.steps).into_iter().enumerate() {
            self.profile.steps.extend(added.remove(&number).into_iter().flatten().chain([step]));
        }
        self.profile.refresh();
        self.rejected.clear();
        Ok(())
    }

    /// Copies the ops, and returns the new steps, which run just before the next use.
    fn copy_ops(&mut self, remat: &Remat) -> Result<Vec<Step>, Error> {
        let profile = &mut self.profile;
        let (mut copies, mut new_steps, mut ops) = (FxHashMap::default(), Vec::new(), Vec::new());
        let (mut copied_ops, mut nodes) = (FxHashMap::default(), Vec::new());
        for &(step, _, op) in &remat.ops {
            let node = profile.graph[op].clone();
            let inputs: Vec<_> =
                node.inputs().iter().map(|input| *copies.get(input).unwrap_or(input)).collect();
            let copy = Builder::replacing(&mut profile.graph, op)?
                .insert(node.op().clone().with_in_place(None), &inputs)?;
            for (&old, new) in node.outputs().iter().zip(profile.graph[copy].outputs().to_vec()) {
                let name = profile.graph[old].name().trim_end_matches(" (again)");
                profile.graph.rename_tensor(new, format!("{name} (again)"))?;
                profile.tensors.resize(profile.graph.tensor_bound(), Default::default());
                profile.tensors[new.index()] = profile.tensors[old.index()].clone();
                profile.tensors[new.index()].generation += 1;
                copies.insert(old, new);
            }
            copied_ops.insert(op, copy);
            profile.tilers.resize(profile.graph.op_bound(), Rc::clone(&profile.tilers[op.index()]));
            ops.push(copy);
            let own = &profile.steps[step];
            if own.ops.last() == Some(&op) && !rearranges(profile.graph[op].op()) {
                let anchor = copied_ops.get(&own.anchor).copied().unwrap_or(copy);
                nodes.push(profile.graph[anchor].name().to_owned());
                new_steps.push(Step { ops: std::mem::take(&mut ops), anchor, is_pinned: false, ..*own });
            }
        }
        for old in views_of(profile, remat.tensor, remat.next_use) {
            let Some(&new) = copies.get(&old) else { continue };
            let is_late = |port: &ir_core::Port| {
                port.op.index() < profile.op_bound() && profile.step_of(port.op) >= Some(remat.next_use)
            };
            for port in profile.graph[old].consumers().filter(is_late).collect::<Vec<_>>() {
                profile.graph.set_input(port, new)?;
            }
        }
        profile.steps[remat.next_use].ops.splice(0..0, ops);
        let kind = RewriteKind::Recomputed { tensor: profile.graph[remat.tensor].name().into() };
        self.cycles += remat.cycles;
        self.rewrites.push((Rewrite { kind, nodes, extra_time: 0.0 }, remat.cycles));
        Ok(new_steps)
    }
}

/// A tensor, and the views of it that are taken before a step.
fn views_of(profile: &MemoryProfile, tensor: TensorId, before: usize) -> Vec<TensorId> {
    let (graph, mut found) = (&profile.graph, vec![tensor]);
    let mut next = 0;
    while let Some(&source) = found.get(next) {
        next += 1;
        for op in graph[source].consumers().map(|port| port.op).filter(|&op| op.index() < profile.op_bound())
        {
            if rearranges(graph[op].op())
                && profile.step_of(op) < Some(before)
                && !found.contains(&graph[op].outputs()[0])
            {
                found.push(graph[op].outputs()[0]);
            }
        }
    }
    found
}

fn readers(profile: &MemoryProfile, tensor: TensorId) -> impl Iterator<Item = usize> {
    profile.graph[tensor].consumers().filter_map(|port| profile.step_of(port.op))
}

/// A range in which a tensor is live but not read, around the step `peak`.
struct IdleRange {
    tensor: TensorId,
    peak: usize,
    /// The tensor, and the views of it that are taken by then.
    views: Vec<TensorId>,
    /// The steps between its last use and its next.
    steps: Range<usize>,
    is_long: bool,
}

impl IdleRange {
    fn new(profile: &MemoryProfile, tensor: TensorId, peak: usize) -> Option<Self> {
        (profile.last_use(tensor)? < profile.steps.len()).then_some(())?;
        let (def, views) = (profile.def(tensor)?, views_of(profile, tensor, peak + 1));
        let uses = || views.iter().flat_map(|&view| readers(profile, view));
        let next_use = uses().filter(|&step| step >= peak).min().filter(|&step| step > peak)?;
        let steps = uses().filter(|&step| step < peak).fold(def, usize::max) + 1..next_use;
        let only_postpones = steps.start == def + 1;
        (!only_postpones || profile.tensors[tensor.index()].generation < MAX_GENERATIONS).then_some(())?;
        Some(Self { tensor, peak, views, steps, is_long: next_use - def >= LONG_IDLE_STEPS })
    }
}

impl Remat {
    fn cycles_per_byte(&self) -> f64 {
        self.cycles as f64 / self.saved as f64
    }

    /// The rematerialisation that frees a tensor over an idle range, if that would help.
    fn new(profile: &MemoryProfile, idle: &IdleRange, costs: &Costs<'_>, visits: &mut usize) -> Option<Self> {
        let &IdleRange { tensor, peak, ref views, steps: Range { end: next_use, .. }, is_long } = idle;
        let (graph, bytes) = (&profile.graph, profile.bytes(tensor));
        let aliases: FxHashSet<_> = views.iter().copied().collect();
        let views = views.iter().copied().filter(|&view| readers(profile, view).any(|step| step >= next_use));

        let (ops, dropped, read) = Default::default();
        let mut remat = Self { tensor, next_use, ops, dropped, read, saved: bytes, cycles: 0 };
        let (mut pending, mut seen, mut working) = (Vec::from_iter(views), FxHashSet::default(), 0);
        while let Some(source) = pending.pop() {
            *visits += 1;
            let (own, step) = (profile.bytes(source), profile.def(source));
            let is_there = !aliases.contains(&source) && profile.last_use(source) >= Some(next_use);
            if is_there || !seen.insert(source) {
                continue;
            }
            if !aliases.contains(&source) && (step.is_none() || (1..=bytes / SMALL_OPERAND).contains(&own)) {
                // A state's old value is gone once the new one is written.
                (!profile.tensors[source.index()].is_state).then_some(())?;
                let is_extra = profile.last_use(source) < Some(peak);
                remat.saved = remat.saved.checked_sub(if is_extra { own } else { 0 })?;
                continue;
            }
            let (step, op) = (step?, graph[source].producer()?);
            let position = profile.steps[step].ops.iter().position(|&own| own == op)?;
            if remat.ops.insert((step, position, op)) && op == profile.steps[step].anchor {
                remat.cycles += profile.cycles(step, costs);
            }
            let measures = matches!(graph[op].op().kind(), ops::OpKind::Measure(_));
            (remat.ops.len() <= MAX_OPS && !profile.steps[step].is_pinned && !measures).then_some(())?;
            working = working.max(if aliases.contains(&source) { 0 } else { own });
            pending.extend(graph[op].inputs());
            remat.read.extend(graph[op].inputs());
        }
        let lowers =
            profile.live_before[next_use] + (bytes - remat.saved) + working < profile.live_during[peak];
        (remat.saved > bytes / 4 && (lowers || is_long)).then_some(Self { dropped: aliases, ..remat })
    }
}
