//! A rough copy of a plan, in terms of the graph that it was made from: which ops make up each step, and which
//! tensors are alive meanwhile. Rewrites are judged on this, since planning each of them would take too long.

use std::cell::OnceCell;

use ir_core::{Layout, OpId, TensorId};
use ops::{Graph, InPlace, OpKind, Signature};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CostModel, Planned};
use crate::{StorageOptions, Weight};

/// The ops that a plan runs as one step, with the views that lead to them.
#[derive(Clone, Debug)]
pub(super) struct Unit {
    /// In an order that they can run in. The last gives the result.
    pub(super) ops: Vec<OpId>,
    /// The one that takes the time.
    pub(super) lead: OpId,
    /// That time, once it has been asked for.
    pub(super) cycles: OnceCell<u64>,
    pub(super) scratch: usize,
    /// What the buffers that it uses hold for parts of concatenations that are yet to come.
    pub(super) reserved: usize,
    /// Whether its result takes the place of an input.
    pub(super) overwrites: bool,
    /// Whether it must stay as it is, since a constraint names it or it updates a state.
    pub(super) is_fixed: bool,
}

/// What the plan did with a tensor.
#[derive(Clone, Debug, Default)]
pub(super) struct Fate {
    /// The memory that it takes: none for a view, a weight, what is lent, or what never leaves a fused op.
    pub(super) bytes: usize,
    pub(super) layout: Option<Layout>,
    /// Whether it lies in the memory of a state.
    pub(super) is_state: bool,
    /// How many copies of copies it is from a tensor of the graph, if it is recomputed.
    pub(super) generation: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Sketch {
    pub(super) graph: Graph,
    pub(super) units: Vec<Unit>,
    /// By tensor.
    pub(super) fates: Vec<Fate>,
    /// By op. The views of weights are in no unit.
    unit_of: Vec<Option<usize>>,
    /// By tensor, the last unit that needs it, perhaps through views. For an output, the number of units.
    last_needed: Vec<Option<usize>>,
    /// The bytes that are alive before each unit, and after the last.
    pub(super) between: Vec<usize>,
    /// The bytes that are alive during each unit.
    pub(super) during: Vec<usize>,
}

/// Whether an op's result can be made of its inputs' memory.
pub(super) fn rearranges(graph: &Graph, op: OpId) -> bool {
    match graph[op].op().kind() {
        OpKind::View(view) => *view != ops::View::Copy,
        kind => matches!(kind, OpKind::Concat(_) | OpKind::Pad(_)),
    }
}

impl Sketch {
    pub(super) fn new<T>(graph: Graph, planned: &Planned<T>, options: &StorageOptions) -> Self {
        let storage = &planned.storage;
        let mut scratch = vec![0; storage.steps().len() + 2];
        let mut buffers = FxHashMap::default();
        for allocation in storage.allocations() {
            match allocation.buffer {
                Some(buffer) => _ = buffers.insert(buffer, allocation),
                None => scratch[allocation.live_range.start] = allocation.bytes,
            }
        }
        let reserved = |step: OpId, moment: usize| {
            let node = planned.graph.node(step).ok()?;
            let homes =
                node.inputs().iter().chain(node.outputs()).filter_map(|&tensor| storage.location(tensor));
            homes
                .filter_map(|home| Some(buffers.get(&home.buffer)?.unfilled_at(&planned.graph, moment)))
                .max()
        };
        let states: FxHashSet<_> = options.states.iter().map(|state| state.input).collect();
        let lent: FxHashSet<_> = planned.external.iter().collect();
        let in_state =
            |&tensor: &TensorId| storage.location(tensor).is_some_and(|home| states.contains(&home.buffer));
        let steps = storage.steps().iter().copied().zip(1..).filter(|&(op, _)| graph.node(op).is_ok());
        let last_views =
            graph.outputs().iter().filter_map(|output| Some((graph[output.tensor].producer()?, 0)));
        let (mut is_taken, mut units) = (vec![false; graph.op_bound()], Vec::new());
        for (step, moment) in steps.chain(last_views) {
            let ops = take_with_ancestors(&graph, step, &mut is_taken);
            if ops.is_empty() {
                continue;
            }
            let computes =
                |&op: &OpId| !rearranges(&graph, op) && !matches!(graph[op].op().kind(), OpKind::Function(_));
            let mode = planned.graph.node(step).ok().and_then(|node| node.op().in_place());
            units.push(Unit {
                lead: ops.iter().copied().find(computes).unwrap_or(step),
                cycles: OnceCell::new(),
                scratch: scratch[moment],
                reserved: reserved(step, moment).unwrap_or(0),
                overwrites: matches!(mode, Some(InPlace::Overwrite(_))),
                is_fixed: ops.iter().any(|&op| options.constraints.has_constraint(op))
                    || graph[step].outputs().iter().any(in_state),
                ops,
            });
        }
        let mut fates = vec![Fate::default(); graph.tensor_bound()];
        for (id, tensor) in graph.tensors() {
            let Some(home) = storage.location(id) else { continue };
            let is_view = tensor.producer().is_some_and(|op| rearranges(&graph, op));
            let bytes = if is_view || lent.contains(&home.buffer) { 0 } else { tensor.ty().byte_len() };
            fates[id.index()] =
                Fate { bytes, layout: Some(home.layout.clone()), is_state: in_state(&id), generation: 0 };
        }
        let [between, during] = Default::default();
        let mut sketch =
            Self { graph, units, fates, unit_of: Vec::new(), last_needed: Vec::new(), between, during };
        sketch.refresh();
        sketch
    }

    /// Drops what an edit has left unused, and works out the lifetimes again.
    pub(super) fn refresh(&mut self) {
        let Self { graph, units, fates, .. } = self;
        graph.prune();
        for unit in units.iter_mut() {
            unit.ops.retain(|&op| graph.node(op).is_ok());
            if let Some(&last) = unit.ops.last().filter(|_| graph.node(unit.lead).is_err()) {
                (unit.lead, unit.scratch, unit.overwrites) = (last, 0, false);
                unit.cycles.take();
            }
        }
        units.retain(|unit| !unit.ops.is_empty());
        let (mut unit_of, mut last_needed) = (vec![None; graph.op_bound()], vec![None; graph.tensor_bound()]);
        graph.outputs().iter().for_each(|output| last_needed[output.tensor.index()] = Some(units.len()));
        for (number, op) in units
            .iter()
            .enumerate()
            .flat_map(|(number, unit)| unit.ops.iter().map(move |&op| (number, op)))
            .rev()
        {
            unit_of[op.index()] = Some(number);
            let through_view = graph[op].outputs().first().and_then(|result| last_needed[result.index()]);
            let last = through_view.filter(|_| rearranges(graph, op)).max(Some(number));
            for input in graph[op].inputs() {
                last_needed[input.index()] = last_needed[input.index()].max(last);
            }
        }
        let (mut born, mut dying) = (vec![0; units.len() + 1], vec![0; units.len() + 1]);
        let mut alive = 0;
        for (id, tensor) in graph.tensors() {
            let (bytes, made) =
                (fates[id.index()].bytes, tensor.producer().and_then(|op| unit_of[op.index()]));
            let Some(last) = last_needed[id.index()].or(made) else { continue };
            *made.map_or(&mut alive, |unit| &mut born[unit]) += bytes;
            dying[last] += bytes;
        }
        let (mut between, mut during) = (vec![alive], Vec::new());
        for (number, unit) in units.iter().enumerate() {
            let reused = if unit.overwrites { born[number].min(dying[number]) } else { 0 };
            during.push(alive + born[number] - reused + unit.scratch + unit.reserved);
            alive = alive + born[number] - dying[number];
            between.push(alive);
        }
        (self.unit_of, self.last_needed, self.between, self.during) = (unit_of, last_needed, between, during);
    }

    pub(super) fn highest(&self) -> usize {
        self.during.iter().copied().max().unwrap_or(0)
    }

    /// A bound on what splitting can reach: a chain ends somewhere, and what is alive there is whole.
    pub(super) fn lowest_with_chains_of(&self, most_units: usize) -> usize {
        self.between.windows(most_units).filter_map(|ends| ends.iter().copied().min()).max().unwrap_or(0)
    }

    /// Whether a good part of the peak is results of elementwise steps that only wait, as in training.
    pub(super) fn holds_cheap_tensors(&self) -> bool {
        let Some((peak, &bytes)) = self.during.iter().enumerate().max_by_key(|&(_, bytes)| bytes) else {
            return false;
        };
        let leads = self.units[..peak].iter().map(|unit| &self.graph[unit.lead]);
        let results = leads
            .filter(|node| matches!(node.op().kind(), OpKind::Function(_)))
            .map(|node| node.outputs()[0]);
        let waiting = results.filter(|&result| self.last_needed(result) > Some(peak + 1));
        waiting.map(|result| self.bytes(result)).sum::<usize>() > bytes / 8
    }

    /// Ops from this number on were added since the lifetimes were worked out.
    pub(super) fn op_bound(&self) -> usize {
        self.unit_of.len()
    }

    pub(super) fn cycles(&self, unit: usize, clock: &dyn CostModel) -> u64 {
        let Unit { lead, cycles, .. } = &self.units[unit];
        let estimate = |signature| clock.cycles(self.graph[*lead].op(), &signature);
        *cycles.get_or_init(|| Signature::of(&self.graph, *lead).map_or(0, estimate))
    }

    pub(super) fn unit_of(&self, op: OpId) -> Option<usize> {
        self.unit_of[op.index()]
    }

    /// The unit that makes a tensor. `None` for an input or a weight.
    pub(super) fn made(&self, tensor: TensorId) -> Option<usize> {
        self.unit_of(self.graph[tensor].producer()?)
    }

    pub(super) fn last_needed(&self, tensor: TensorId) -> Option<usize> {
        self.last_needed[tensor.index()]
    }

    pub(super) fn bytes(&self, tensor: TensorId) -> usize {
        self.fates[tensor.index()].bytes
    }
}

/// An op and what it needs, less what is taken already, each after its inputs.
fn take_with_ancestors(graph: &Graph, op: OpId, is_taken: &mut [bool]) -> Vec<OpId> {
    let (mut ops, mut pending) = (Vec::new(), vec![(op, false)]);
    while let Some((op, is_ready)) = pending.pop() {
        let is_weight =
            || graph[op].outputs().first().is_some_and(|&result| Weight::of(graph, result).is_some());
        if is_ready {
            ops.push(op);
        } else if !std::mem::replace(&mut is_taken[op.index()], true) && !is_weight() {
            pending.push((op, true));
            pending.extend(graph.predecessors(op).map(|before| (before, false)));
        }
    }
    ops
}
