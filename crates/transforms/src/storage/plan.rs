//! The passes of storage planning in order, and the retries that trade copies for a lower peak.

use std::collections::BTreeMap;

use ir_core::{OpId, TensorId};
use ops::{Graph, InPlace, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};
use topocons::TopoCons;

use super::allocations::Allocations;
use super::assignment::BufferAssignment;
use super::cached_target::CachedTarget;
use super::edit::Editor;
use super::reasons::Reasons;
use super::sparse::SparseBuffers;
use super::views::Checks;
use super::{State, Storage, StorageOptions, early_parts, in_place, pads, states, views};
use crate::{Error, Target};

/// The most retries of each kind, each of which copies more tensors instead of aliasing them.
const MAX_RETRIES: usize = 4;

impl Storage {
    /// Makes every op that only rearranges elements a view, runs ops in place on inputs that are dead, and orders
    /// the ops so that this is safe and the peak is low. No value changes.
    ///
    /// Where the target cannot take a view, or it would keep too much alive, a [`View::Copy`] is put in.
    /// Afterwards only copies and ops that compute do any work. Outputs are in row-major order. So are
    /// inputs, except one that makes up most of a concatenation: it is stored in the result from the start.
    /// Any input that is not also an output may be overwritten.
    ///
    /// An op that the graph already marks as in place is tried first, and runs out of place if that is not safe.
    pub fn plan(graph: &mut Graph, target: &dyn Target, options: &StorageOptions) -> Result<Self, Error> {
        ops::verify_types(graph)?;
        // An op that an earlier pass replaced would otherwise lose its constraints silently.
        for constraint in
            options.constraints.iter().filter(|constraint| constraint.before.graph() == graph.id())
        {
            graph.node(constraint.before).and(graph.node(constraint.after))?;
        }
        State::check(graph, &options.states)?;
        let planner = StoragePlanner::new(graph.clone(), target, options)?;
        let is_original = |tensor: &TensorId| graph.tensor(*tensor).is_ok();

        let mut copied = FxHashSet::default();
        let (mut best, mut planned) = planner.attempt(&copied)?;
        let mut sparse = SparseBuffers::new(&planned, &best);
        for _ in 0..MAX_RETRIES {
            let mut more = copied.clone();
            more.extend(sparse.parts.iter().copied().filter(is_original));
            if more.len() == copied.len() {
                break;
            }
            let (other, rewritten) = planner.attempt(&more)?;
            let left = SparseBuffers::new(&rewritten, &other);
            if !sparse.repays_copies(&left, best.peak_bytes(), other.peak_bytes()) {
                break;
            }
            (best, planned, copied, sparse) = (other, rewritten, more, left);
        }
        for _ in 0..MAX_RETRIES {
            let known = copied.len();
            copied.extend(early_parts::find(&planned, &best).into_iter().filter(is_original));
            if copied.len() == known {
                break;
            }
            let (other, rewritten) = planner.attempt(&copied)?;
            if !early_parts::repays_copies(best.peak_bytes(), other.peak_bytes()) {
                break;
            }
            (best, planned) = (other, rewritten);
        }
        *graph = planned;
        Ok(best)
    }
}

/// What all attempts at one graph share.
struct StoragePlanner<'a> {
    /// With no op in place, and with pads as concatenations.
    graph: Graph,
    constraints: TopoCons,
    target: CachedTarget<'a>,
    options: &'a StorageOptions,
    /// The ops that the graph marked as in place, each with the input.
    requested: Vec<(OpId, usize)>,
    state_inputs: FxHashSet<TensorId>,
}

impl<'a> StoragePlanner<'a> {
    fn new(mut graph: Graph, target: &'a dyn Target, options: &'a StorageOptions) -> Result<Self, Error> {
        let mut constraints = options.constraints.clone();
        let requested = in_place::clear(&mut graph)?;
        pads::expand(&mut graph, &mut constraints)?;
        let state_inputs = options.states.iter().map(|state| state.input).collect();
        Ok(Self {
            target: CachedTarget::new(target, &graph),
            graph,
            constraints,
            options,
            requested,
            state_inputs,
        })
    }

    /// One plan, in which the tensors in `copied` alias no larger buffer: they are copied into it, or out of it.
    fn attempt(&self, copied: &FxHashSet<TensorId>) -> Result<(Storage, Graph), Error> {
        for checks in [Checks::Deferred, Checks::Immediate] {
            let (mut graph, mut reasons) = (self.graph.clone(), Reasons::default());
            let mut editor = Editor::new(&mut graph)?;
            let limits = views::Limits { copied, state_inputs: &self.state_inputs, checks };
            if let Some(assignment) = views::lay_out(&mut editor, &self.target, &limits, &mut reasons)? {
                return Ok((self.finish(editor, assignment, reasons, copied)?, graph));
            }
        }
        unreachable!("only a deferred check can reject the layouts")
    }

    /// Chooses the in-place ops and the order, once every tensor has a layout.
    fn finish(
        &self,
        mut editor: Editor<'_>,
        mut assignment: BufferAssignment,
        mut reasons: Reasons,
        copied: &FxHashSet<TensorId>,
    ) -> Result<Storage, Error> {
        let (target, states, mut constraints) =
            (&self.target, &self.options.states, self.constraints.clone());
        let policy = in_place::Policy {
            requested: &self.requested,
            state_updates: states::updates(editor.graph(), states)?,
            state_inputs: &self.state_inputs,
            copied,
        };
        in_place::choose(&mut editor, target, &policy, &mut assignment, &mut constraints, &mut reasons)?;
        states::write_back(&mut editor, states, &mut assignment, &mut constraints, &mut reasons)?;

        let graph = editor.graph();
        let count =
            |wanted: fn(&ops::Op) -> bool| graph.nodes().filter(|(_, node)| wanted(node.op())).count();
        let counts = [
            count(|op| op.in_place() == Some(InPlace::View)),
            count(|op| matches!(op.in_place(), Some(InPlace::Overwrite(_)))),
            count(|op| *op.kind() == OpKind::View(View::Copy)),
        ];
        let scratch = scratch(graph, target, &assignment)?;
        let learned = states.iter().filter(|state| state.is_learned).map(|state| state.input).collect();
        let sizes = sizes(graph, &assignment, &learned, &scratch);
        let order =
            topocons::schedule(&editor.aliases(), &constraints, &sizes, &self.options.scheduler)?.order;
        let allocations = Allocations::new(graph, &assignment, &learned, &order, &scratch);
        Ok(Storage { assignment, reasons, order, allocations, constraints, counts })
    }
}

/// The scratch of each op that does work.
fn scratch(
    graph: &Graph,
    target: &dyn Target,
    assignment: &BufferAssignment,
) -> Result<FxHashMap<OpId, usize>, Error> {
    let working = graph.nodes().filter(|(_, node)| node.op().in_place() != Some(InPlace::View));
    let ask = |(op, node)| {
        let bytes = target.scratch_bytes(graph, op, &assignment.layouts(graph, op));
        Ok((op, bytes.ok_or_else(|| Error::Unrunnable(ops::describe(graph, node)))?))
    };
    working.map(ask).collect()
}

/// The buffers and the scratch, as the scheduler counts them.
fn sizes(
    graph: &Graph,
    assignment: &BufferAssignment,
    learned: &FxHashSet<TensorId>,
    scratch: &FxHashMap<OpId, usize>,
) -> topocons::Sizes {
    let mut sizes = topocons::Sizes::default();
    let mut by_buffer: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (tensor, location) in
        graph.tensors().filter_map(|(tensor, _)| Some((tensor, assignment.get(tensor)?)))
    {
        by_buffer.entry(location.buffer).or_default().push(tensor);
    }
    for (buffer, tensors) in by_buffer {
        let bytes = if learned.contains(&buffer) { 0 } else { graph[buffer].ty().byte_len() };
        sizes.share(tensors, bytes as u64);
    }
    scratch.iter().for_each(|(&op, &bytes)| sizes.set_scratch(op, bytes as u64));
    sizes
}
