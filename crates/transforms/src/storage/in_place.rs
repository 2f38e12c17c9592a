//! Choosing the ops that write their result over an input.
//!
//! This comes after every view is settled, because a later view would give the overwritten memory new readers.

use ir_core::{OpId, Port, TensorId};
use ops::{Graph, InPlace, OpKind, Signature};
use regions::Region;
use rustc_hash::FxHashSet;
use topocons::{Constraint, TopoCons};

use super::SMALLEST_SHARE;
use super::assignment::{BufferAssignment, Relocation};
use super::edit::{self, Editor};
use super::reasons::{Reason, Reasons, Refusal};
use crate::{Error, Layouts, Target};

/// Which in-place updates, each an op and one of its inputs, are preferred or forbidden.
pub(super) struct Policy<'a> {
    /// Those that the graph asked for. They are tried first.
    pub(super) requested: &'a [(OpId, usize)],
    /// Those that lead to a state's new value. No other may write to a state's buffer.
    pub(super) state_updates: FxHashSet<(OpId, usize)>,
    pub(super) state_inputs: &'a FxHashSet<TensorId>,
    /// Tensors that must not be relocated into a larger buffer.
    pub(super) copied: &'a FxHashSet<TensorId>,
}

/// Clears every in-place decision, and returns the ops that overwrote an input, each with that input.
pub(super) fn clear(graph: &mut Graph) -> Result<Vec<(OpId, usize)>, Error> {
    let decided: Vec<_> = graph.nodes().filter_map(|(op, node)| Some((op, node.op().in_place()?))).collect();
    let mut requests = Vec::new();
    for (op, mode) in decided {
        let payload = graph.op_mut(op)?;
        *payload = payload.clone().with_in_place(None);
        requests.extend(overwritten(mode).map(|input| (op, input)));
    }
    Ok(requests)
}

fn overwritten(mode: InPlace) -> Option<usize> {
    if let InPlace::Overwrite(input) = mode { Some(input) } else { None }
}

pub(super) fn choose(
    editor: &mut Editor<'_>,
    target: &dyn Target,
    policy: &Policy<'_>,
    assignment: &mut BufferAssignment,
    constraints: &mut TopoCons,
    reasons: &mut Reasons,
) -> Result<(), Error> {
    let graph = editor.graph();
    let order = graph.topological_order();
    let requested = policy.requested.iter().map(|&(op, input)| (op, Eligible::Requested(input)));
    // A state that is not updated in place must be copied, which costs more than any other op that is not in place.
    let updating = order.iter().filter(|_| !policy.state_inputs.is_empty()).map(|&op| (op, Eligible::State));
    let visits: Vec<_> =
        requested.chain(updating).chain(order.iter().map(|&op| (op, Eligible::Any))).collect();
    let is_fenced =
        [0, 1].map(|kind| graph.nodes().any(|(op, _)| phase_and_stage(graph, op)[kind].is_some()));
    let mut chooser = Chooser { is_fenced, editor, target, policy, assignment, constraints };
    for (op, eligible) in visits {
        let mut inputs = chooser.candidates(op)?;
        inputs.retain(|&input| match eligible {
            Eligible::Requested(only) => input == only,
            Eligible::State => chooser.is_in_state(chooser.editor.graph()[op].inputs()[input]),
            Eligible::Any => true,
        });
        for input in inputs {
            let Err(refusal) = chooser.try_in_place(op, input)? else { break };
            let node = &chooser.editor.graph()[op];
            reasons.record(node.outputs()[0], Reason::NotInPlace(node.inputs()[input], refusal));
        }
    }
    Ok(())
}

/// Which of its inputs an op may overwrite in one visit.
#[derive(Clone, Copy)]
enum Eligible {
    Requested(usize),
    State,
    Any,
}

struct Chooser<'a, 'g> {
    editor: &'a mut Editor<'g>,
    target: &'a dyn Target,
    policy: &'a Policy<'a>,
    assignment: &'a mut BufferAssignment,
    constraints: &'a mut TopoCons,
    /// Whether any op has an execution phase, and whether any has a pipeline stage.
    is_fenced: [bool; 2],
}

fn phase_and_stage(graph: &Graph, op: OpId) -> [Option<u32>; 2] {
    [graph[op].placement().execution_phase, graph[op].placement().pipeline_stage]
}

impl Chooser<'_, '_> {
    fn is_in_state(&self, tensor: TensorId) -> bool {
        self.assignment
            .get(tensor)
            .is_some_and(|location| self.policy.state_inputs.contains(&location.buffer))
    }

    /// The inputs in the arena that an undecided op could overwrite, a state first.
    fn candidates(&self, op: OpId) -> Result<Vec<usize>, Error> {
        let (graph, node) = (self.editor.graph(), &self.editor.graph()[op]);
        if node.op().in_place().is_some() {
            return Ok(Vec::new());
        }
        let inputs = node.op().in_place_modes(&Signature::of(graph, op)?).into_iter().filter_map(overwritten);
        let mut inputs: Vec<_> =
            inputs.filter(|&input| self.assignment.get(node.inputs()[input]).is_some()).collect();
        inputs.sort_by_key(|&input| !self.is_in_state(node.inputs()[input]));
        Ok(inputs)
    }

    fn try_in_place(&mut self, op: OpId, input: usize) -> Result<Result<(), Refusal>, Error> {
        if let Some(refusal) = self.alias_conflict(op, input)? {
            return Ok(Err(refusal));
        }
        let Some(relocation) = self.shared_location(op, input) else { return Ok(Err(Refusal::Strides)) };
        if let Some(refusal) = self.order_readers_first(op, input)? {
            return Ok(Err(refusal));
        }
        edit::set_in_place(self.editor, op, InPlace::Overwrite(input))?;
        self.assignment.apply(relocation);
        Ok(Ok(()))
    }

    /// What rules out running in place, whatever the layouts and the order.
    fn alias_conflict(&self, op: OpId, input: usize) -> Result<Option<Refusal>, Error> {
        let (graph, aliases) = (self.editor.graph(), self.editor.aliases());
        let inputs = graph[op].inputs();
        let bytes = |tensor: TensorId| graph[tensor].ty().byte_len();
        if self.is_in_state(inputs[input]) && !self.policy.state_updates.contains(&(op, input)) {
            return Ok(Some(Refusal::State));
        }
        if self
            .assignment
            .get(inputs[input])
            .is_some_and(|location| bytes(inputs[input]) < bytes(location.buffer) / SMALLEST_SHARE)
        {
            return Ok(Some(Refusal::SmallShare));
        }
        for (_, &other) in inputs.iter().enumerate().filter(|&(index, _)| index != input) {
            if aliases.overlaps(inputs[input], other)? {
                return Ok(Some(Refusal::ReadTwice));
            }
        }
        Ok((!aliases.is_writable(inputs[input])?).then_some(Refusal::Repeats))
    }

    /// The relocation of the result to the input's location or, if the result cannot leave its own, the reverse.
    fn shared_location(&self, op: OpId, input: usize) -> Option<Relocation> {
        let (graph, assignment, target) = (self.editor.graph(), &*self.assignment, self.target);
        let aliases = self.editor.aliases();
        let (source, result) = (graph[op].inputs()[input], graph[op].outputs()[0]);
        let (from, to) = (assignment.get(source)?, assignment.get(result)?);
        let backwards = || {
            let relocation = assignment.checked_relocation(&aliases, target, source, to.clone())?;
            let is_barred = relocation.tensors().any(|tensor| self.policy.copied.contains(&tensor));
            (!is_barred && !relocation.includes_graph_input(graph)).then_some(relocation)
        };
        (from.buffer != to.buffer && !from.layout.repeats()).then_some(())?;
        let relocation =
            assignment.checked_relocation(&aliases, target, result, from.clone()).or_else(backwards)?;
        let layouts =
            Layouts { overwritten: Some(input), ..assignment.layouts_after(graph, op, &relocation) };
        target.scratch_bytes(graph, op, &layouts).map(|_| relocation)
    }

    /// Puts every other reader of the old value before `op`, or says why there is no such order.
    fn order_readers_first(&mut self, op: OpId, input: usize) -> Result<Option<Refusal>, Error> {
        let graph = self.editor.graph();
        let mut needed =
            match topocons::final_consumer_constraints(&self.editor.aliases(), graph[op].inputs()[input], op)
            {
                Err(topocons::Error::OutputOverwritten(_)) => return Ok(Some(Refusal::Returned)),
                other => other?,
            };
        // A concatenation reads nothing, but all its parts must be intact where it is scheduled.
        let written = Region::full(graph[graph[op].inputs()[input]].shape());
        for (lost, _) in self.editor.aliases().clobbered_by(Port { op, index: input }, &written)? {
            let joins = graph[lost]
                .consumers()
                .filter(|port| matches!(graph[port.op].op().kind(), OpKind::Concat(_)));
            needed.extend(joins.map(|port| Constraint::new(port.op, op)));
        }
        // Phases and stages order ops too, and the constraints do not know of them. Two ops that are in the
        // same one of each can be ordered either way.
        let is_together = |other: OpId| {
            let both = [op, other].map(|op| phase_and_stage(graph, op));
            (0..2).all(|kind| {
                !self.is_fenced[kind] || (both[0][kind].is_some() && both[0][kind] == both[1][kind])
            })
        };
        // A constraint must not pull a reader ahead of ops with a higher priority.
        let is_sooner = |other: OpId| graph[other].priority() >= graph[op].priority();
        let can_precede = |other: OpId| is_together(other) && is_sooner(other);
        if let Some(late) = needed.iter().find(|constraint| !can_precede(constraint.before)) {
            return Ok(Some(Refusal::ReadLaterBy(late.before)));
        }
        match self.constraints.insert_all(graph, needed.iter().copied()) {
            Err(topocons::Error::Cycle(path)) => {
                let reader =
                    needed.iter().map(|constraint| constraint.before).rfind(|reader| path.contains(reader));
                Ok(Some(Refusal::ReadLaterBy(reader.unwrap_or(op))))
            }
            other => Ok(other.map(|()| None)?),
        }
    }
}
