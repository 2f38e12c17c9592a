//! The second sweep: ops that write their result over an input.
//!
//! It comes after every view is settled, because a later view would give the overwritten memory new readers.

use aliases::AliasesMut;
use ir_core::{OpId, Port, TensorId};
use ops::{Graph, InPlace, Op, OpKind, Signature};
use regions::Region;
use rustc_hash::FxHashSet;
use topocons::{Constraint, TopoCons};

use super::SMALLEST_SHARE;
use super::homes::{Homes, Relocation};
use super::reasons::{Reason, Reasons, Refusal};
use crate::{Error, Layouts, Target};

/// Which overwrites, each an op and one of its inputs, go before the others.
pub(super) struct Wishes<'a> {
    /// Those that the graph asked for.
    pub(super) requests: Vec<(OpId, usize)>,
    /// Those on the way to a state's new value. No other may touch a state's memory.
    pub(super) towards_state: FxHashSet<(OpId, usize)>,
    /// The inputs that hold states.
    pub(super) states: FxHashSet<TensorId>,
    /// Tensors that are not to be moved into a larger buffer.
    pub(super) apart: &'a FxHashSet<TensorId>,
}

/// Clears every in-place decision, and gives the overwrites among them.
pub(super) fn withdraw(graph: &mut Graph) -> Result<Vec<(OpId, usize)>, Error> {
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
    graph: &mut Graph,
    target: &dyn Target,
    wishes: &Wishes<'_>,
    homes: &mut Homes,
    constraints: &mut TopoCons,
    reasons: &mut Reasons,
) -> Result<(), Error> {
    let order = graph.topological_order();
    let requested = wishes.requests.iter().map(|&(op, input)| (op, Turn::Requested(input)));
    // A state that is not updated in place must be copied, which costs more than any other missed overwrite.
    let updating = order.iter().filter(|_| !wishes.states.is_empty()).map(|&op| (op, Turn::Update));
    let turns: Vec<_> = requested.chain(updating).chain(order.iter().map(|&op| (op, Turn::Any))).collect();
    let is_fenced = [0, 1].map(|kind| graph.nodes().any(|(op, _)| when(graph, op)[kind].is_some()));
    let mut chooser =
        Chooser { is_fenced, editor: AliasesMut::new(graph)?, target, wishes, homes, constraints };
    for (op, turn) in turns {
        let mut inputs = chooser.candidates(op)?;
        inputs.retain(|&input| match turn {
            Turn::Requested(only) => input == only,
            Turn::Update => chooser.is_in_state(chooser.editor.graph()[op].inputs()[input]),
            Turn::Any => true,
        });
        for input in inputs {
            let Err(refusal) = chooser.try_overwrite(op, input)? else { break };
            let node = &chooser.editor.graph()[op];
            reasons.give(node.outputs()[0], Reason::Spared(node.inputs()[input], refusal));
        }
    }
    Ok(())
}

/// Which of its inputs an op may overwrite when its turn comes.
#[derive(Clone, Copy)]
enum Turn {
    Requested(usize),
    Update,
    Any,
}

struct Chooser<'a> {
    editor: AliasesMut<'a, Op>,
    target: &'a dyn Target,
    wishes: &'a Wishes<'a>,
    homes: &'a mut Homes,
    constraints: &'a mut TopoCons,
    /// Whether any op has an execution phase, and whether any has a pipeline stage.
    is_fenced: [bool; 2],
}

fn when(graph: &Graph, op: OpId) -> [Option<u32>; 2] {
    [graph[op].placement().execution_phase, graph[op].placement().pipeline_stage]
}

impl Chooser<'_> {
    fn is_in_state(&self, tensor: TensorId) -> bool {
        self.homes.get(tensor).is_some_and(|home| self.wishes.states.contains(&home.buffer))
    }

    /// The inputs in the arena that an undecided op could overwrite, a state first.
    fn candidates(&self, op: OpId) -> Result<Vec<usize>, Error> {
        let (graph, node) = (self.editor.graph(), &self.editor.graph()[op]);
        if node.op().in_place().is_some() {
            return Ok(Vec::new());
        }
        let inputs = node.op().in_place_modes(&Signature::of(graph, op)?).into_iter().filter_map(overwritten);
        let mut inputs: Vec<_> =
            inputs.filter(|&input| self.homes.get(node.inputs()[input]).is_some()).collect();
        inputs.sort_by_key(|&input| !self.is_in_state(node.inputs()[input]));
        Ok(inputs)
    }

    fn try_overwrite(&mut self, op: OpId, input: usize) -> Result<Result<(), Refusal>, Error> {
        if let Some(refusal) = self.objection(op, input)? {
            return Ok(Err(refusal));
        }
        let Some(pending) = self.shared_home(op, input) else { return Ok(Err(Refusal::Strides)) };
        if let Some(refusal) = self.order_readers_first(op, input)? {
            return Ok(Err(refusal));
        }
        self.editor.edit_op(op, |payload| {
            *payload = payload.clone().with_in_place(Some(InPlace::Overwrite(input)))
        })?;
        self.homes.take(pending);
        Ok(Ok(()))
    }

    /// What rules the overwrite out whatever the layouts and the order.
    fn objection(&self, op: OpId, input: usize) -> Result<Option<Refusal>, Error> {
        let (graph, aliases) = (self.editor.graph(), self.editor.aliases());
        let inputs = graph[op].inputs();
        let bytes = |tensor: TensorId| graph[tensor].ty().byte_len();
        if self.is_in_state(inputs[input]) && !self.wishes.towards_state.contains(&(op, input)) {
            return Ok(Some(Refusal::State));
        }
        if self
            .homes
            .get(inputs[input])
            .is_some_and(|home| bytes(inputs[input]) < bytes(home.buffer) / SMALLEST_SHARE)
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

    /// The move that gives the result the input's home or, if the result is bound to its own, the reverse.
    fn shared_home(&self, op: OpId, input: usize) -> Option<Relocation> {
        let (graph, homes, target) = (self.editor.graph(), &*self.homes, self.target);
        let (source, result) = (graph[op].inputs()[input], graph[op].outputs()[0]);
        let (from, to) = (homes.get(source)?, homes.get(result)?);
        let backwards = || {
            let pending = homes.plan_move(graph, target, source, to.clone())?;
            let is_barred = pending.tensors().any(|tensor| self.wishes.apart.contains(&tensor));
            (!is_barred && !pending.moves_input(graph)).then_some(pending)
        };
        (from.buffer != to.buffer && !from.layout.repeats()).then_some(())?;
        let pending = homes.plan_move(graph, target, result, from.clone()).or_else(backwards)?;
        let layouts = Layouts { overwritten: Some(input), ..homes.layouts_after(graph, op, &pending) };
        target.scratch_bytes(graph, op, &layouts).map(|_| pending)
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
        // A concatenation reads nothing, but it comes into being only while all its parts are intact.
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
            let both = [op, other].map(|op| when(graph, op));
            (0..2).all(|kind| {
                !self.is_fenced[kind] || (both[0][kind].is_some() && both[0][kind] == both[1][kind])
            })
        };
        // Nor is a reader hurried ahead of ops with a higher priority than its own.
        let is_sooner = |other: OpId| graph[other].priority() >= graph[op].priority();
        let can_precede = |other: OpId| is_together(other) && is_sooner(other);
        if let Some(elsewhen) = needed.iter().find(|constraint| !can_precede(constraint.before)) {
            return Ok(Some(Refusal::ReadLaterBy(elsewhen.before)));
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
