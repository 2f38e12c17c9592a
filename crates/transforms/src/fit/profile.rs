//! The memory profile of a plan, in terms of the unfused graph that it was made from: which ops make up each step,
//! and how many bytes are live at each. Rewrites are estimated on this, since planning each would take too long.

use std::rc::Rc;

use ir_core::{Layout, OpId, TensorId};
use ops::{Graph, InPlace, OpKind};
use rustc_hash::{FxHashMap, FxHashSet};
use topocons::{LiveBytes, LiveRange};

use super::costs::Costs;
use super::planner::AnyPlan;
use super::tiler::{Tiler, rearranges, tilers};
use crate::{StorageOptions, Weight};

/// The ops that a plan fuses into one step, with the views that lead to them.
#[derive(Clone, Debug)]
pub(super) struct Step {
    /// In topological order. The last gives the result.
    pub(super) ops: Vec<OpId>,
    /// The op that takes most of the time, such as the convolution.
    pub(super) anchor: OpId,
    pub(super) scratch: usize,
    /// The bytes that its buffers reserve for parts of concatenations that are written later.
    pub(super) reserved: usize,
    pub(super) is_in_place: bool,
    /// Whether it must not be rewritten, because a constraint names it or it updates a state.
    pub(super) is_pinned: bool,
}

/// How the plan stores a tensor.
#[derive(Clone, Debug, Default)]
pub(super) struct TensorInfo {
    /// Zero for a view, a weight, a tensor in an external buffer, and one that never leaves a fused op.
    pub(super) bytes: usize,
    /// `None` for a weight, and for a tensor that never leaves a fused op.
    pub(super) layout: Option<Layout>,
    /// Whether it is in a state's buffer.
    pub(super) is_state: bool,
    /// How many rematerialisations lie between it and a tensor of the original graph.
    pub(super) generation: usize,
}

#[derive(Clone, Debug)]
pub(super) struct MemoryProfile {
    pub(super) graph: Graph,
    pub(super) steps: Vec<Step>,
    /// By tensor.
    pub(super) tensors: Vec<TensorInfo>,
    /// By op.
    pub(super) tilers: Vec<Rc<Tiler>>,
    /// By op. The views of weights are in no step.
    step_of: Vec<Option<usize>>,
    /// By tensor. Step `i` is at program point `i + 1`.
    live_ranges: Vec<LiveRange>,
    /// The bytes that are live before each step, and after the last.
    pub(super) live_before: LiveBytes,
    /// The bytes that are live during each step.
    pub(super) live_during: Vec<usize>,
}

impl MemoryProfile {
    pub(super) fn new(graph: Graph, planned: &AnyPlan, options: &StorageOptions) -> Self {
        let storage = &planned.storage;
        let mut scratch = vec![0; storage.steps().len() + 2];
        let mut buffers = FxHashMap::default();
        for allocation in storage.allocations() {
            match allocation.buffer {
                Some(buffer) => _ = buffers.insert(buffer, allocation),
                None => scratch[allocation.live_range.start] = allocation.bytes,
            }
        }
        let reserved = |step: OpId, point: usize| {
            let node = planned.graph.node(step).ok()?;
            let locations =
                node.inputs().iter().chain(node.outputs()).filter_map(|&tensor| storage.location(tensor));
            locations.filter_map(|at| Some(buffers.get(&at.buffer)?.unfilled_at(&planned.graph, point))).max()
        };
        let states: FxHashSet<_> = options.states.iter().map(|state| state.input).collect();
        let external: FxHashSet<_> = planned.external.iter().collect();
        let in_state =
            |&tensor: &TensorId| storage.location(tensor).is_some_and(|at| states.contains(&at.buffer));
        let working = storage.steps().iter().copied().zip(1..).filter(|&(op, _)| graph.node(op).is_ok());
        let last_views =
            graph.outputs().iter().filter_map(|output| Some((graph[output.tensor].producer()?, 0)));
        let (mut is_taken, mut steps) = (vec![false; graph.op_bound()], Vec::new());
        for (last, point) in working.chain(last_views) {
            let ops = take_with_ancestors(&graph, last, &mut is_taken);
            if ops.is_empty() {
                continue;
            }
            let is_anchor = |&op: &OpId| {
                !rearranges(graph[op].op()) && !matches!(graph[op].op().kind(), OpKind::Function(_))
            };
            let mode = planned.graph.node(last).ok().and_then(|node| node.op().in_place());
            steps.push(Step {
                anchor: ops.iter().copied().find(is_anchor).unwrap_or(last),
                scratch: scratch[point],
                reserved: reserved(last, point).unwrap_or(0),
                is_in_place: matches!(mode, Some(InPlace::Overwrite(_))),
                is_pinned: ops.iter().any(|&op| options.constraints.has_constraint(op))
                    || graph[last].outputs().iter().any(in_state),
                ops,
            });
        }
        let mut tensors = vec![TensorInfo::default(); graph.tensor_bound()];
        for (id, tensor) in graph.tensors() {
            let Some(location) = storage.location(id) else { continue };
            let is_view = tensor.producer().is_some_and(|op| rearranges(graph[op].op()));
            let bytes =
                if is_view || external.contains(&location.buffer) { 0 } else { tensor.ty().byte_len() };
            tensors[id.index()] = TensorInfo {
                bytes,
                layout: Some(location.layout.clone()),
                is_state: in_state(&id),
                generation: 0,
            };
        }
        let (step_of, live_ranges, live_before, live_during) = Default::default();
        let mut profile = Self {
            tilers: tilers(&graph),
            graph,
            steps,
            tensors,
            step_of,
            live_ranges,
            live_before,
            live_during,
        };
        profile.refresh();
        profile
    }

    /// Drops what an edit has left unused, and recomputes liveness.
    pub(super) fn refresh(&mut self) {
        let Self { graph, steps, tensors, .. } = self;
        graph.prune();
        for step in steps.iter_mut() {
            step.ops.retain(|&op| graph.node(op).is_ok());
            if let Some(&last) = step.ops.last().filter(|_| graph.node(step.anchor).is_err()) {
                (step.anchor, step.scratch, step.is_in_place) = (last, 0, false);
            }
        }
        steps.retain(|step| !step.ops.is_empty());

        let (mut step_of, mut ranges) =
            (vec![None; graph.op_bound()], vec![LiveRange::default(); graph.tensor_bound()]);
        let ops = || {
            steps.iter().enumerate().flat_map(|(number, step)| step.ops.iter().map(move |&op| (number, op)))
        };
        for (number, op) in ops() {
            step_of[op.index()] = Some(number);
            graph[op].outputs().iter().for_each(|output| ranges[output.index()].add_def(number + 1));
        }
        graph.outputs().iter().for_each(|output| ranges[output.tensor.index()].add_use(steps.len() + 1));
        for (number, node) in ops().rev().map(|(number, op)| (number, &graph[op])) {
            // The input of a view is live for as long as the view is.
            let view = node.outputs().first().filter(|_| rearranges(node.op()));
            let point =
                view.and_then(|view| ranges[view.index()].span()).map_or(number + 1, |span| span.end - 1);
            node.inputs().iter().for_each(|input| ranges[input.index()].add_use(point));
        }

        let stored = ranges.iter().zip(tensors.iter()).filter(|(_, tensor)| tensor.bytes > 0);
        let spans = stored.filter_map(|(range, tensor)| Some((range.span()?, tensor.bytes)));
        let (live, before) =
            (LiveBytes::new(steps.len() + 1, spans.clone()), LiveBytes::across(steps.len() + 1, spans));
        let during = |(number, step): (usize, &Step)| {
            // In place, the result and the input that dies are never both live.
            let bytes =
                if step.is_in_place { before[number].max(before[number + 1]) } else { live[number + 1] };
            bytes.saturating_add(step.scratch).saturating_add(step.reserved)
        };
        self.live_during = steps.iter().enumerate().map(during).collect();
        (self.step_of, self.live_ranges, self.live_before) = (step_of, ranges, before);
    }

    pub(super) fn peak(&self) -> usize {
        self.live_during.iter().copied().max().unwrap_or(0)
    }

    /// A lower bound on the peak with chains of at most so many steps: what is live between two chains is whole.
    pub(super) fn split_bound(&self, max_chain_steps: usize) -> usize {
        self.live_before
            .windows(max_chain_steps)
            .filter_map(|gaps| gaps.iter().copied().min())
            .max()
            .unwrap_or(0)
    }

    /// Whether much of the peak is idle results of elementwise steps, as saved activations are in training.
    pub(super) fn has_cheap_idle_tensors(&self) -> bool {
        let Some((peak, &bytes)) = self.live_during.iter().enumerate().max_by_key(|&(_, bytes)| bytes) else {
            return false;
        };
        let anchors = self.steps[..peak].iter().map(|step| &self.graph[step.anchor]);
        let elementwise = anchors.filter(|node| matches!(node.op().kind(), OpKind::Function(_)));
        let idle = elementwise
            .map(|node| node.outputs()[0])
            .filter(|&result| self.last_use(result) > Some(peak + 1));
        idle.map(|result| self.bytes(result)).sum::<usize>() > bytes / 8
    }

    /// Ops from this index on were added since the last [`refresh`](Self::refresh).
    pub(super) fn op_bound(&self) -> usize {
        self.step_of.len()
    }

    pub(super) fn tiler(&self, op: OpId) -> &Tiler {
        &self.tilers[op.index()]
    }

    pub(super) fn cycles(&self, step: usize, costs: &Costs<'_>) -> u64 {
        let anchor = self.steps[step].anchor;
        self.tiler(anchor).whole_cycles(&self.graph, anchor, costs)
    }

    pub(super) fn step_of(&self, op: OpId) -> Option<usize> {
        self.step_of[op.index()]
    }

    /// The step that defines a tensor. `None` for an input or a weight.
    pub(super) fn def(&self, tensor: TensorId) -> Option<usize> {
        let range = &self.live_ranges[tensor.index()];
        range.segments().first()?.start.checked_sub(1)
    }

    /// The last step at which a tensor is live, perhaps through views. For an output, the number of steps.
    pub(super) fn last_use(&self, tensor: TensorId) -> Option<usize> {
        Some(self.live_ranges[tensor.index()].span()?.end - 2)
    }

    pub(super) fn is_weight(&self, tensor: TensorId) -> bool {
        self.def(tensor).is_none() && self.tensors[tensor.index()].layout.is_none()
    }

    pub(super) fn bytes(&self, tensor: TensorId) -> usize {
        self.tensors[tensor.index()].bytes
    }
}

/// An op and its ancestors that are not taken yet, in topological order. Views of weights are left out.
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
