//! Making a tensor again where it is next needed, rather than holding it all the while.

use std::collections::BTreeSet;

use ir_core::{OpId, TensorId};
use ops::Builder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::menu::Reach;
use super::sketch::{Sketch, Unit, rearranges};
use super::{Clock, Move, MoveKind};
use crate::Error;

/// The most ops that are run again for one tensor.
const MAX_OPS: usize = 48;
/// A source is kept instead of being made again too, if it is smaller than the tensor by this factor.
const SMALL_SOURCE: usize = 3;
/// Over so many units the wait pays even if making the tensor again needs much memory, since that can be split.
const LONG_WAIT: usize = 12;
/// So many visits to a tensor count as one of a search's [work](Reach::work).
const VISITS_PER_WORK: usize = 200;

/// How to do without one tensor for a while.
struct Remake {
    tensor: TensorId,
    /// The unit that next needs it.
    needed: usize,
    /// The ops to run again, each with its unit.
    ops: BTreeSet<(usize, usize, OpId)>,
    saved: usize,
    cycles: u64,
}

/// A sketch in which some tensors are made more than once.
#[derive(Clone, Debug)]
pub(super) struct Recomputed {
    pub(super) sketch: Sketch,
    pub(super) cycles: u64,
    /// Each with its time in cycles.
    pub(super) moves: Vec<(Move, u64)>,
    /// How many tensors have been looked at in search of moves.
    visits: usize,
}

impl Recomputed {
    pub(super) fn none(sketch: Sketch) -> Self {
        Self { sketch, cycles: 0, moves: Vec::new(), visits: 0 }
    }

    /// Lowers every unit to `target` as far as that can be done, the highest first, and always by the move
    /// that costs least time for each byte.
    pub(super) fn lower_to(
        &mut self,
        target: usize,
        most_moves: usize,
        reach: &Reach,
        clock: &dyn Clock,
    ) -> Result<(), Error> {
        let (mut hopeless, enough) = (FxHashSet::default(), self.moves.len().saturating_add(most_moves));
        for _ in 0..2 * self.sketch.units.len() {
            if self.visits > reach.work * VISITS_PER_WORK {
                break;
            }
            self.visits += self.sketch.graph.tensor_bound();
            let sketch = &self.sketch;
            let is_open =
                |&unit: &usize| sketch.during[unit] > target && !hopeless.contains(&sketch.units[unit].lead);
            let Some(peak) = (0..sketch.units.len()).filter(is_open).max_by_key(|&unit| sketch.during[unit])
            else {
                break;
            };
            let remakes = sketch
                .graph
                .tensors()
                .filter_map(|(tensor, _)| Remake::new(sketch, tensor, peak, clock, &mut self.visits));
            let price = |remake: &Remake| remake.cycles as f64 / remake.saved as f64;
            let spent = self.cycles;
            let affordable =
                remakes.filter(|remake| spent.saturating_add(remake.cycles) <= reach.most_cycles);
            match affordable.min_by(|a, b| price(a).total_cmp(&price(b))) {
                Some(remake) => self.apply(&remake)?,
                None => _ = hopeless.insert(sketch.units[peak].lead),
            }
            if self.moves.len() == enough {
                break;
            }
        }
        Ok(())
    }

    fn apply(&mut self, remake: &Remake) -> Result<(), Error> {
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
                copies.insert(old, new);
            }
            copied_ops.insert(op, copy);
            ops.push(copy);
            let own = &sketch.units[unit];
            if own.ops.last() == Some(&op) && !rearranges(&sketch.graph, op) {
                let lead = copied_ops.get(&own.lead).copied().unwrap_or(copy);
                nodes.push(sketch.graph[lead].name().to_owned());
                new_units.push(Unit { ops: std::mem::take(&mut ops), lead, is_fixed: false, ..*own });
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
        sketch.units.splice(remake.needed..remake.needed, new_units);
        let kind = MoveKind::Recomputed { tensor: sketch.graph[remake.tensor].name().into() };
        sketch.refresh();
        self.cycles += remake.cycles;
        self.moves.push((Move { kind, nodes, extra_time: 0.0 }, remake.cycles));
        Ok(())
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

impl Remake {
    /// How to do without a tensor during the unit `peak`, if it only waits there and that would help.
    fn new(
        sketch: &Sketch,
        tensor: TensorId,
        peak: usize,
        clock: &dyn Clock,
        visits: &mut usize,
    ) -> Option<Self> {
        let (graph, bytes) = (&sketch.graph, sketch.bytes(tensor));
        let waits = sketch.made(tensor)? < peak
            && (peak + 1..sketch.units.len()).contains(&sketch.last_needed(tensor)?);
        (bytes > 0 && waits).then_some(())?;
        let mut views = views_of(sketch, tensor, peak + 1);
        let readers = |&view: &TensorId| graph[view].consumers().filter_map(|port| sketch.unit_of(port.op));
        let needed =
            views.iter().flat_map(readers).filter(|&unit| unit >= peak).min().filter(|&unit| unit > peak)?;
        let aliases: FxHashSet<_> = views.iter().copied().collect();
        views.retain(|view| readers(view).any(|unit| unit >= needed));

        let mut remake = Self { tensor, needed, ops: BTreeSet::new(), saved: bytes, cycles: 0 };
        let (mut pending, mut seen, mut working) = (views, FxHashSet::default(), 0);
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
        }
        let lowers = sketch.between[needed] + (bytes - remake.saved) + working < sketch.during[peak];
        let waited = needed - sketch.made(tensor)?;
        (remake.saved > bytes / 4 && (lowers || waited >= LONG_WAIT)).then_some(remake)
    }
}
