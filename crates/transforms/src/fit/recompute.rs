//! Making a tensor again where it is next needed, rather than holding it all the while.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::Builder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::menu::{MOST_UNITS, Reach};
use super::sketch::{Sketch, Unit, rearranges};
use super::{CostModel, Rewrite, RewriteKind};
use crate::Error;

/// The most ops that are run again for one tensor.
const MAX_OPS: usize = 48;
/// A source is kept instead of being made again too, if it is smaller than the tensor by this factor.
const SMALL_SOURCE: usize = 3;
/// Over so many units the wait pays even if making the tensor again needs much memory, since that can be split.
const LONG_WAIT: usize = 12;
/// So many visits to a tensor count as one of a search's [work](Reach::work).
const VISITS_PER_WORK: usize = 200;

/// A copy that nothing has read yet is put off only so often, or two for one reader would take turns for ever.
const MOST_GENERATIONS: usize = 2;
/// A round looks at the whole sketch. So that the rounds do not grow with it, each makes a move for so many units.
const UNITS_PER_MOVE: usize = 128;
/// The moves of one round at one peak cost at most so many times as much for each byte as the cheapest.
const PRICE_SPREAD: f64 = 1.25;

/// How to do without one tensor for a while.
struct Remake {
    tensor: TensorId,
    /// The unit that next needs it.
    needed: usize,
    /// The ops to run again, each with its unit.
    ops: BTreeSet<(usize, usize, OpId)>,
    /// The tensor with its views, and all else that those ops read.
    dropped: FxHashSet<TensorId>,
    read: Vec<TensorId>,
    saved: usize,
    cycles: u64,
}

/// The height that units are to be brought down to.
struct Aim {
    target: usize,
    /// The leads of those that no move lowers.
    hopeless: FxHashSet<OpId>,
}

impl Aim {
    /// Chains may yet lower the unit, but not below what is held all around it. So no other need go lower.
    fn give_up(&mut self, sketch: &Sketch, unit: usize) {
        self.hopeless.insert(sketch.units[unit].lead);
        let around = sketch.between[..sketch.between.len().min(unit + MOST_UNITS)]
            .iter()
            .skip(unit.saturating_sub(MOST_UNITS));
        self.target = self.target.max(around.copied().min().unwrap_or(0));
    }
}

/// Moves that can be made together, since none drops what another reads.
#[derive(Default)]
struct Round {
    remakes: Vec<Remake>,
    dropped: FxHashSet<TensorId>,
    read: FxHashSet<TensorId>,
    cycles: u64,
}

impl Round {
    fn admits(&self, remake: &Remake) -> bool {
        remake.dropped.iter().all(|tensor| !self.read.contains(tensor))
            && remake.read.iter().all(|tensor| !self.dropped.contains(tensor))
    }

    fn add(&mut self, remake: Remake) {
        self.dropped.extend(&remake.dropped);
        self.read.extend(&remake.read);
        self.cycles += remake.cycles;
        self.remakes.push(remake);
    }
}

/// A sketch in which some tensors are made more than once.
#[derive(Clone, Debug)]
pub(super) struct Recomputed {
    pub(super) sketch: Sketch,
    pub(super) cycles: u64,
    /// Each with its time in cycles.
    pub(super) rewrites: Vec<(Rewrite, u64)>,
    /// How many tensors have been looked at in search of moves.
    visits: usize,
    /// For some tensors, a long wait through which they have to be held as the sketch stands.
    stuck: FxHashMap<TensorId, Range<usize>>,
}

impl Recomputed {
    pub(super) fn none(sketch: Sketch) -> Self {
        Self { sketch, cycles: 0, rewrites: Vec::new(), visits: 0, stuck: FxHashMap::default() }
    }

    /// Lowers every unit to `target` as far as that can be done, the highest first, and always by the move
    /// that costs least time for each byte.
    pub(super) fn lower_to(
        &mut self,
        target: usize,
        most_moves: usize,
        reach: &Reach,
        clock: &dyn CostModel,
    ) -> Result<(), Error> {
        let mut aim = Aim { target, hopeless: FxHashSet::default() };
        let enough = self.rewrites.len().saturating_add(most_moves);
        for _ in 0..2 * self.sketch.units.len() {
            if self.visits > reach.work * VISITS_PER_WORK || self.rewrites.len() == enough {
                break;
            }
            let Some(round) = self.round(&mut aim, enough - self.rewrites.len(), reach, clock) else { break };
            self.apply(&round.remakes)?;
        }
        Ok(())
    }

    /// Some moves for the highest units. `None` if every unit above the target is known to be hopeless.
    fn round(
        &mut self,
        aim: &mut Aim,
        most_moves: usize,
        reach: &Reach,
        clock: &dyn CostModel,
    ) -> Option<Round> {
        let sketch = &self.sketch;
        self.visits += sketch.graph.tensor_bound();
        let at_once = (sketch.units.len() / UNITS_PER_MOVE).max(1);
        let (target, most_moves) = (aim.target, most_moves.min(at_once));
        let is_open =
            |&unit: &usize| sketch.during[unit] > target && !aim.hopeless.contains(&sketch.units[unit].lead);
        let mut peaks: Vec<_> = (0..sketch.units.len()).filter(is_open).collect();
        let height = |&unit: &usize| Reverse((sketch.during[unit], unit));
        if peaks.len() > at_once {
            peaks.select_nth_unstable_by_key(at_once, height);
            peaks.truncate(at_once);
        }
        peaks.sort_unstable_by_key(height);
        peaks.first()?;

        let wait = |tensor| Some(sketch.made(tensor)? + 1..sketch.last_needed(tensor)?);
        let held =
            sketch.graph.tensors().map(|(tensor, _)| tensor).filter(|&tensor| sketch.bytes(tensor) > 0);
        let waits: Vec<_> = held.filter_map(|tensor| Some((tensor, wait(tensor)?))).collect();
        let mut round = Round::default();
        for peak in peaks {
            let lowers = |remake: &Remake| sketch.made(remake.tensor) < Some(peak) && peak < remake.needed;
            if round.remakes.len() == most_moves || round.remakes.iter().any(lowers) {
                continue;
            }
            let spare = reach.most_cycles.saturating_sub(self.cycles);
            let mut remakes = Vec::new();
            for &(tensor, _) in waits.iter().filter(|(_, wait)| wait.contains(&peak)) {
                let is_stuck = self.stuck.get(&tensor).is_some_and(|wait| wait.contains(&peak));
                let Some(wait) = (!is_stuck).then(|| Wait::new(sketch, tensor, peak)).flatten() else {
                    continue;
                };
                match Remake::new(sketch, &wait, clock, &mut self.visits)
                    .filter(|remake| remake.cycles <= spare)
                {
                    Some(remake) => remakes.push(remake),
                    None if wait.is_long => _ = self.stuck.insert(tensor, wait.units),
                    None => {}
                }
            }
            remakes.sort_by(|a, b| a.price().total_cmp(&b.price()));
            let Some(dearest) = remakes.first().map(|cheapest| cheapest.price() * PRICE_SPREAD) else {
                aim.give_up(sketch, peak);
                continue;
            };
            let mut excess = sketch.during[peak] - target;
            for remake in remakes.into_iter().take_while(|remake| remake.price() <= dearest) {
                let is_wanted = excess > 0 && round.remakes.len() < most_moves;
                if is_wanted && round.cycles + remake.cycles <= spare && round.admits(&remake) {
                    excess = excess.saturating_sub(remake.saved);
                    round.add(remake);
                }
            }
        }
        Some(round)
    }

    fn apply(&mut self, remakes: &[Remake]) -> Result<(), Error> {
        if remakes.is_empty() {
            return Ok(());
        }
        let mut added = BTreeMap::<usize, Vec<Unit>>::new();
        for remake in remakes {
            added.entry(remake.needed).or_default().extend(self.copy_ops(remake)?);
        }
        for (number, unit) in std::mem::take(&mut self.sketch.units).into_iter().enumerate() {
            self.sketch.units.extend(added.remove(&number).into_iter().flatten().chain([unit]));
        }
        self.sketch.refresh();
        self.stuck.clear();
        Ok(())
    }

    /// Gives the units that are to run before the one that needs the tensor.
    fn copy_ops(&mut self, remake: &Remake) -> Result<Vec<Unit>, Error> {
        let sketch = &mut self.sketch;
        let (mut copies, mut new_units, mut ops) = (FxHashMap::default(), Vec::new(), Vec::new());
        let (mut copied_ops, mut nodes) = (FxHashMap::default(), Vec::new());
        for &(unit, _, op) in &remake.ops {
            let node = sketch.graph[op].clone();
            let inputs: Vec<_> =
                node.inputs().iter().map(|input| *copies.get(input).unwrap_or(input)).collect();
            let copy = Builder::replacing(&mut sketch.graph, op)?
                .insert(node.op().clone().with_in_place(None), &inputs)?;
            for (&old, new) in node.outputs().iter().zip(sketch.graph[copy].outputs().to_vec()) {
                let name = sketch.graph[old].name().trim_end_matches(" (again)");
                sketch.graph.rename_tensor(new, format!("{name} (again)"))?;
                sketch.fates.resize(sketch.graph.tensor_bound(), Default::default());
                sketch.fates[new.index()] = sketch.fates[old.index()].clone();
                sketch.fates[new.index()].generation += 1;
                copies.insert(old, new);
            }
            copied_ops.insert(op, copy);
            ops.push(copy);
            let own = &sketch.units[unit];
            if own.ops.last() == Some(&op) && !rearranges(&sketch.graph, op) {
                let lead = copied_ops.get(&own.lead).copied().unwrap_or(copy);
                nodes.push(sketch.graph[lead].name().to_owned());
                let cycles =
                    if copied_ops.contains_key(&own.lead) { own.cycles.clone() } else { OnceCell::new() };
                new_units.push(Unit { ops: std::mem::take(&mut ops), lead, cycles, is_fixed: false, ..*own });
            }
        }
        for old in views_of(sketch, remake.tensor, remake.needed) {
            let Some(&new) = copies.get(&old) else { continue };
            let is_late = |port: &ir_core::Port| {
                port.op.index() < sketch.op_bound() && sketch.unit_of(port.op) >= Some(remake.needed)
            };
            for port in sketch.graph[old].consumers().filter(is_late).collect::<Vec<_>>() {
                sketch.graph.set_input(port, new)?;
            }
        }
        sketch.units[remake.needed].ops.splice(0..0, ops);
        let kind = RewriteKind::Recomputed { tensor: sketch.graph[remake.tensor].name().into() };
        self.cycles += remake.cycles;
        self.rewrites.push((Rewrite { kind, nodes, extra_time: 0.0 }, remake.cycles));
        Ok(new_units)
    }
}

/// A tensor, and the views of it that are taken before a unit.
fn views_of(sketch: &Sketch, tensor: TensorId, before: usize) -> Vec<TensorId> {
    let (graph, mut found) = (&sketch.graph, vec![tensor]);
    let mut next = 0;
    while let Some(&source) = found.get(next) {
        next += 1;
        for op in graph[source].consumers().map(|port| port.op).filter(|&op| op.index() < sketch.op_bound()) {
            if rearranges(graph, op)
                && sketch.unit_of(op) < Some(before)
                && !found.contains(&graph[op].outputs()[0])
            {
                found.push(graph[op].outputs()[0]);
            }
        }
    }
    found
}

fn readers(sketch: &Sketch, tensor: TensorId) -> impl Iterator<Item = usize> {
    sketch.graph[tensor].consumers().filter_map(|port| sketch.unit_of(port.op))
}

/// A tensor that is held through the unit `peak`, which does not read it.
struct Wait {
    tensor: TensorId,
    peak: usize,
    /// The tensor, and the views of it that are taken by then.
    views: Vec<TensorId>,
    /// The units between its last use and its next.
    units: Range<usize>,
    is_long: bool,
}

impl Wait {
    fn new(sketch: &Sketch, tensor: TensorId, peak: usize) -> Option<Self> {
        (sketch.last_needed(tensor)? < sketch.units.len()).then_some(())?;
        let (made, views) = (sketch.made(tensor)?, views_of(sketch, tensor, peak + 1));
        let uses = || views.iter().flat_map(|&view| readers(sketch, view));
        let needed = uses().filter(|&unit| unit >= peak).min().filter(|&unit| unit > peak)?;
        let units = uses().filter(|&unit| unit < peak).fold(made, usize::max) + 1..needed;
        let only_moves = units.start == made + 1;
        (!only_moves || sketch.fates[tensor.index()].generation < MOST_GENERATIONS).then_some(())?;
        Some(Self { tensor, peak, views, units, is_long: needed - made >= LONG_WAIT })
    }
}

impl Remake {
    fn price(&self) -> f64 {
        self.cycles as f64 / self.saved as f64
    }

    /// How to do without a tensor while it waits, if that would help.
    fn new(sketch: &Sketch, wait: &Wait, clock: &dyn CostModel, visits: &mut usize) -> Option<Self> {
        let &Wait { tensor, peak, ref views, units: Range { end: needed, .. }, is_long } = wait;
        let (graph, bytes) = (&sketch.graph, sketch.bytes(tensor));
        let aliases: FxHashSet<_> = views.iter().copied().collect();
        let views = views.iter().copied().filter(|&view| readers(sketch, view).any(|unit| unit >= needed));

        let (ops, dropped, read) = Default::default();
        let mut remake = Self { tensor, needed, ops, dropped, read, saved: bytes, cycles: 0 };
        let (mut pending, mut seen, mut working) = (Vec::from_iter(views), FxHashSet::default(), 0);
        while let Some(source) = pending.pop() {
            *visits += 1;
            let (own, unit) = (sketch.bytes(source), sketch.made(source));
            let is_there = !aliases.contains(&source) && sketch.last_needed(source) >= Some(needed);
            if is_there || !seen.insert(source) {
                continue;
            }
            if !aliases.contains(&source) && (unit.is_none() || (1..=bytes / SMALL_SOURCE).contains(&own)) {
                // A state's old value is gone once the new one is made.
                (!sketch.fates[source.index()].is_state).then_some(())?;
                let is_extra = sketch.last_needed(source) < Some(peak);
                remake.saved = remake.saved.checked_sub(if is_extra { own } else { 0 })?;
                continue;
            }
            let (unit, op) = (unit?, graph[source].producer()?);
            let position = sketch.units[unit].ops.iter().position(|&own| own == op)?;
            if remake.ops.insert((unit, position, op)) && op == sketch.units[unit].lead {
                remake.cycles += sketch.cycles(unit, clock);
            }
            (remake.ops.len() <= MAX_OPS && !sketch.units[unit].is_fixed).then_some(())?;
            working = working.max(if aliases.contains(&source) { 0 } else { own });
            pending.extend(graph[op].inputs());
            remake.read.extend(graph[op].inputs());
        }
        let lowers = sketch.between[needed] + (bytes - remake.saved) + working < sketch.during[peak];
        (remake.saved > bytes / 4 && (lowers || is_long)).then_some(Self { dropped: aliases, ..remake })
    }
}
