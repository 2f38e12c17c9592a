//! How the body of a branch or a loop is planned.
//!
//! A body is planned like any other graph, and its arena is its step's scratch. The exceptions are the buffers of
//! what it captures, carries and returns: those are the step's own operands, so nothing is copied in or out.

use ir_core::{Layout, TensorId};
use ops::{Flow, Graph};
use transforms::{Budget, State, Storage};

use crate::arena::BufferLocation;
use crate::{Error, Options};

/// Which buffers of a graph are operands of the step that it is the body of. The default is for a main graph.
#[derive(Default)]
pub(crate) struct OuterOperands {
    /// What the body carries and captures.
    arguments: Vec<(TensorId, BufferLocation)>,
    /// How many results a branch has. A loop's are its states, or are copied.
    branch_results: usize,
}

/// Makes states of a body's carried values, and of its captured ones too, which keeps those intact and in place.
pub(super) fn prepare(
    body: &mut Graph,
    flow: Flow,
    outer: &Options,
) -> Result<(Options, OuterOperands), Error> {
    let mut options = Options {
        always_pack: outer.always_pack,
        piece_bytes: outer.piece_bytes,
        ..Options::new(outer.machine.clone())
    };
    // What a body may take is not known until the rest is planned, so under any budget it takes its least.
    options.budget = if matches!(outer.budget, Budget::Bytes(_)) { Budget::Min } else { outer.budget };
    options.storage.scheduler = outer.storage.scheduler.clone();

    let (inputs, results, mut arguments) = (body.inputs().to_vec(), body.outputs().to_vec(), Vec::new());
    let (own, captured) = inputs.split_at(flow.body_inputs());
    for (position, (&input, output)) in own.iter().skip(1).zip(&results).enumerate() {
        options.storage.states.push(State::new(&output.name, input));
        arguments.push((input, BufferLocation::OuterOutput(position)));
    }
    for (position, &input) in (flow.op_inputs()..).zip(captured) {
        let mut name = format!("captured {position}");
        while results.iter().any(|output| output.name == name) {
            name.push('\'');
        }
        body.add_output(&name, input)?;
        options.storage.states.push(State::new(name, input));
        arguments.push((input, BufferLocation::OuterInput(position)));
    }
    let branch_results = if flow == Flow::If { results.len() } else { 0 };
    Ok((options, OuterOperands { arguments, branch_results }))
}

impl OuterOperands {
    /// The buffers that lie outside the body's arena, once its storage is planned.
    pub(super) fn buffers(
        &self,
        graph: &Graph,
        storage: &Storage,
    ) -> Result<Vec<(TensorId, BufferLocation)>, Error> {
        let mut buffers = self.arguments.clone();
        if let Some(&(moved, _)) =
            buffers.iter().find(|&&(input, _)| filled(graph, storage, input) != Some(input))
        {
            return Err(Error::BadPlan(format!("the argument {:?} has been moved", graph[moved].name())));
        }
        // A branch writes a result straight into the step's output, if it fills a buffer of its own.
        for (position, output) in graph.outputs()[..self.branch_results].iter().enumerate() {
            let buffer = filled(graph, storage, output.tensor);
            let free = buffer.filter(|buffer| buffers.iter().all(|(taken, _)| taken != buffer));
            buffers.extend(free.map(|buffer| (buffer, BufferLocation::OuterOutput(position))));
        }
        Ok(buffers)
    }
}

/// The buffer that a tensor fills in row-major order, if it fills one.
fn filled(graph: &Graph, storage: &Storage, tensor: TensorId) -> Option<TensorId> {
    let (location, ty) = (storage.location(tensor)?, graph[tensor].ty());
    let fills = graph[location.buffer].ty().byte_len() == ty.byte_len();
    (fills && location.layout == Layout::dense(&ty.shape)).then_some(location.buffer)
}
