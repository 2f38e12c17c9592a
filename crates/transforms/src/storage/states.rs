//! Outputs that must end up in an input's memory.
//!
//! Usually a chain of overwrites leads from the one to the other, and only what changes is written.
//! Otherwise the output is copied there once everything else is done with that memory.

use ir_core::{Layout, OpId, Source, TensorId};
use ops::{Builder, Graph, InPlace, OpKind, Signature, View};
use rustc_hash::FxHashSet;
use topocons::TopoCons;

use super::TensorLocation;
use super::homes::Homes;
use super::reasons::{Reason, Reasons};
use crate::Error;

/// An output that is kept in an input's memory, and so is that input at the next run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// The output's name.
    pub output: String,
    /// The input, which has the output's type.
    pub input: TensorId,
    /// Whether it is a weight in training, or what an optimiser keeps for one. Like any weight, it then has no
    /// [allocation](super::Allocation) and counts towards no peak: the back end holds it beside the arena.
    pub is_learned: bool,
}

impl State {
    /// Keeps the output of this name in `input`.
    pub fn new(output: impl Into<String>, input: TensorId) -> Self {
        Self { output: output.into(), input, is_learned: false }
    }

    /// The same, [learned](Self::is_learned).
    #[must_use]
    pub fn learned(self) -> Self {
        Self { is_learned: true, ..self }
    }

    /// Refuses states whose two ends differ in type, are not in the graph, or are used twice.
    pub fn check(graph: &Graph, states: &[Self]) -> Result<(), Error> {
        for (position, state) in states.iter().enumerate() {
            let (input, output) = (graph.tensor(state.input)?, &graph[state.value(graph)?]);
            let refuse = |why: String| {
                Err(Error::BadState { output: state.output.clone(), input: input.name().into(), why })
            };
            if !matches!(input.source(), Source::Input) {
                return refuse("that is not an input".into());
            }
            if input.ty() != output.ty() {
                return refuse(format!("the output is {}, and the input {}", output.ty(), input.ty()));
            }
            if states[..position]
                .iter()
                .any(|other| other.input == state.input || other.output == state.output)
            {
                return refuse("one of them is part of another state".into());
            }
        }
        Ok(())
    }

    fn value(&self, graph: &Graph) -> Result<TensorId, Error> {
        let output = graph.outputs().iter().find(|output| output.name == self.output);
        Ok(output.ok_or_else(|| ir_core::Error::NoSuchOutput(self.output.clone()))?.tensor)
    }
}

/// The overwrites, as op and input, by which a buffer could come to hold a state's new value.
pub(super) fn updates(graph: &Graph, states: &[State]) -> Result<FxHashSet<(OpId, usize)>, Error> {
    let mut pending = states.iter().map(|state| state.value(graph)).collect::<Result<Vec<_>, _>>()?;
    let (mut updates, mut seen) = (FxHashSet::default(), FxHashSet::default());
    while let Some(tensor) = pending.pop() {
        let Some(op) = graph[tensor].producer().filter(|&op| seen.insert(op)) else { continue };
        let node = &graph[op];
        if matches!(node.op().kind(), OpKind::View(View::Reshape(_) | View::Transpose(_))) {
            pending.push(node.inputs()[0]);
        }
        for mode in node.op().in_place_modes(&Signature::of(graph, op)?) {
            if let InPlace::Overwrite(input) = mode {
                updates.insert((op, input));
                pending.push(node.inputs()[input]);
            }
        }
    }
    Ok(updates)
}

/// Copies into place each state that overwrites did not bring there.
pub(super) fn write_back(
    graph: &mut Graph,
    states: &[State],
    homes: &mut Homes,
    constraints: &mut TopoCons,
    reasons: &mut Reasons,
) -> Result<(), Error> {
    let mut astray = Vec::new();
    for state in states {
        if homes.get(state.value(graph)?) != homes.get(state.input) {
            astray.push(state);
        }
    }
    let doomed: FxHashSet<_> = astray.iter().map(|state| state.input).collect();
    let is_doomed =
        |homes: &Homes, tensor| homes.get(tensor).is_some_and(|home| doomed.contains(&home.buffer));

    // No copy into a state may read one that is replaced, so that two states can swap.
    for output in graph.outputs().to_vec() {
        if is_doomed(homes, output.tensor) {
            let (_, saved) = copy_output(graph, &output.name, output.tensor)?;
            homes.set(saved, TensorLocation::own(saved, Layout::dense(graph[saved].shape())));
            reasons.give(saved, Reason::CopiedOutOfState);
        }
    }
    let tenants: Vec<_> = graph.tensors().map(|(id, _)| id).filter(|&id| is_doomed(homes, id)).collect();
    for state in astray {
        let (last, updated) = copy_output(graph, &state.output, state.value(graph)?)?;
        let own = tenants
            .iter()
            .filter(|&&tenant| homes.get(tenant).is_some_and(|home| home.buffer == state.input));
        let users = own.flat_map(|&tenant| {
            graph[tenant].producer().into_iter().chain(graph[tenant].consumers().map(|port| port.op))
        });
        constraints.insert_all(graph, users.map(|user| (user, last)).collect::<Vec<_>>())?;
        homes.set(updated, TensorLocation::own(state.input, Layout::dense(graph[updated].shape())));
    }
    Ok(())
}

fn copy_output(graph: &mut Graph, name: &str, tensor: TensorId) -> Result<(OpId, TensorId), Error> {
    let op = Builder::new(graph).with_label(name).insert(View::Copy, &[tensor])?;
    let copy = graph[op].outputs()[0];
    graph.rename_tensor(copy, name)?;
    graph.set_output(name, copy)?;
    Ok((op, copy))
}
