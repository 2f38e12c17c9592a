//! Outputs that must end up in an input's memory.
//!
//! Usually a chain of in-place ops leads from the one to the other, and only what changes is written.
//! Otherwise the output is copied there once everything else is done with that memory.

use ir_core::{Layout, OpId, Source, TensorId};
use ops::{Graph, InPlace, OpKind, Signature, View};
use rustc_hash::FxHashSet;
use topocons::TopoCons;

use super::assignment::BufferAssignment;
use super::edit::{self, Editor};
use super::location::TensorLocation;
use super::reasons::{Reason, Reasons};
use crate::Error;

/// An output that is kept in an input's memory, and so is that input at the next run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// The output's name.
    pub output: String,
    /// The input, which has the output's type at the bounds. Its lengths in a run are those that the last run left.
    pub input: TensorId,
    /// Whether it is a weight in training, or what an optimiser keeps for one. Like any weight, it then has no
    /// [allocation](crate::Allocation) and counts towards no peak: the back end holds it beside the arena.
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
            let is_lost = |axis| !input.shape().varies(axis) && output.shape().varies(axis);
            if input.ty().at_bounds() != output.ty().at_bounds() || (0..input.shape().len()).any(is_lost) {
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

/// The in-place updates, as op and input, by which a buffer could come to hold a state's new value.
pub(super) fn updates(graph: &Graph, states: &[State]) -> Result<FxHashSet<(OpId, usize)>, Error> {
    let mut pending = states.iter().map(|state| state.value(graph)).collect::<Result<Vec<_>, _>>()?;
    let (mut updates, mut seen) = (FxHashSet::default(), FxHashSet::default());
    while let Some(tensor) = pending.pop() {
        let Some(op) = graph[tensor].producer().filter(|&op| seen.insert(op)) else { continue };
        let node = &graph[op];
        if matches!(
            node.op().kind(),
            OpKind::View(View::Reshape(_) | View::Transpose(_) | View::Truncate(..))
        ) {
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

/// Copies each state's new value into its input's buffer, unless in-place ops have put it there.
pub(super) fn write_back(
    editor: &mut Editor<'_>,
    states: &[State],
    assignment: &mut BufferAssignment,
    constraints: &mut TopoCons,
    reasons: &mut Reasons,
) -> Result<(), Error> {
    let mut to_copy = Vec::new();
    for state in states {
        let place =
            |tensor| assignment.get(tensor).map(|at| (at.buffer, at.layout.offset(), at.layout.strides()));
        if place(state.value(editor.graph())?) != place(state.input) {
            to_copy.push(state);
        }
    }
    let replaced: FxHashSet<_> = to_copy.iter().map(|state| state.input).collect();
    let is_replaced = |assignment: &BufferAssignment, tensor| {
        assignment.get(tensor).is_some_and(|location| replaced.contains(&location.buffer))
    };
    let dense = |editor: &Editor<'_>, tensor: TensorId| Layout::dense(editor.graph()[tensor].shape());

    // No copy into a state may read one that is replaced, so that two states can swap.
    for output in editor.graph().outputs().to_vec() {
        if is_replaced(assignment, output.tensor) {
            let (_, saved) = copy_output(editor, &output.name, output.tensor)?;
            assignment.set(saved, TensorLocation::own(saved, dense(editor, saved)));
            reasons.record(saved, Reason::CopiedOutOfState);
        }
    }
    let old_values: Vec<_> =
        editor.graph().tensors().map(|(id, _)| id).filter(|&id| is_replaced(assignment, id)).collect();
    for state in to_copy {
        let (last, updated) = copy_output(editor, &state.output, state.value(editor.graph())?)?;
        let graph = editor.graph();
        let own =
            old_values.iter().filter(|&&old| assignment.get(old).is_some_and(|at| at.buffer == state.input));
        let users = own.flat_map(|&old| {
            graph[old].producer().into_iter().chain(graph[old].consumers().map(|port| port.op))
        });
        constraints.insert_all(graph, users.map(|user| (user, last)).collect::<Vec<_>>())?;
        assignment.set(updated, TensorLocation::own(state.input, dense(editor, updated)));
    }
    Ok(())
}

fn copy_output(editor: &mut Editor<'_>, name: &str, tensor: TensorId) -> Result<(OpId, TensorId), Error> {
    let (op, copy) = edit::insert(editor, View::Copy.into(), [tensor; 2], name.into(), None)?;
    editor.rename_op(op, name)?;
    editor.set_output(name, copy)?;
    Ok((op, copy))
}
