//! Writes a planned graph as a [`Program`], in which every operand has its address and nothing refers to the graph.

use std::ops::Range;
use std::sync::Arc;

use ir_core::{Layout, OpId, TensorId};
use ops::{Evaluator, Flow, OpKind, View};
use runtime::{
    Alias, AliasKind, Block, Body, BufferView, Instruction, Memory, Port, Program, Requirement, ValueId,
};
use rustc_hash::FxHashMap;

use crate::arena::BufferLocation;
use crate::graph_plan::{GraphPlan, PlannedStep};
use crate::lower::{Action, Operand};
use crate::weights::WeightTable;
use crate::{Error, Options};

/// Also gives the evaluator of each of the program's custom ops.
pub(crate) fn program(
    plan: &GraphPlan,
    weights: &WeightTable,
    options: &Options,
) -> Result<(Program, Vec<Arc<Evaluator>>), Error> {
    let mut emitter = Emitter { weights, blocks: 0, custom_ops: Vec::new() };
    let mut main = emitter.block(plan, Frame::default())?;
    let mut program = Program::new(options.machine.clone(), plan.arena.learned_bytes + plan.arena.bytes);
    let graph = &plan.graph;
    for &input in graph.inputs() {
        program.inputs.push(Port { name: graph[input].name().into(), value: main.value(input)? });
    }
    for output in graph.outputs() {
        program.outputs.push(Port { name: output.name.clone(), value: main.value(output.tensor)? });
    }
    let inputs: FxHashMap<_, _> = graph.inputs().iter().zip(0..).collect();
    let outputs: FxHashMap<_, _> = graph.outputs().iter().map(|output| &output.name).zip(0..).collect();
    for state in &options.storage.states {
        let ports = inputs.get(&state.input).zip(outputs.get(&state.output));
        let (&input, &output) =
            ports.ok_or_else(|| Error::BadPlan(format!("the state {:?} is gone", state.output)))?;
        program.states.push(runtime::State { input, output });
    }
    (program.main, program.weights) = (main.block, weights.segments().collect());
    let evaluators;
    (program.custom_ops, evaluators) = emitter.custom_ops.into_iter().unzip();
    Ok((program, evaluators))
}

struct Emitter<'a> {
    weights: &'a WeightTable,
    /// How many [blocks](crate::graph_plan::blocks) have been begun.
    blocks: usize,
    custom_ops: Vec<(String, Arc<Evaluator>)>,
}

/// Where a graph's buffers start. The default is for the main graph.
#[derive(Clone, Default)]
struct Frame {
    /// The start of its own arena.
    start: usize,
    /// The operands of the step that it is the body of, by their positions among the op's.
    outer_inputs: FxHashMap<usize, (Memory, usize)>,
    outer_outputs: Vec<usize>,
}

/// A block that is being written.
struct BlockWriter<'a> {
    plan: &'a GraphPlan,
    frame: Frame,
    number: usize,
    block: Block,
    values: FxHashMap<TensorId, ValueId>,
}

impl BlockWriter<'_> {
    /// A tensor's elements with this layout in its buffer.
    fn view(&self, tensor: TensorId, layout: Option<&Layout>) -> Result<BufferView, Error> {
        let Self { plan, frame, .. } = self;
        let view = plan.storage.location(tensor).and_then(|location| {
            let (memory, start) = match *plan.arena.buffers.get(&location.buffer)? {
                BufferLocation::Offset(offset) => (Memory::Arena, frame.start + offset),
                BufferLocation::OuterInput(input) => *frame.outer_inputs.get(&input)?,
                BufferLocation::OuterOutput(output) => (Memory::Arena, frame.outer_outputs[output]),
            };
            Some(BufferView::new(
                memory,
                start,
                plan.graph[tensor].dtype(),
                layout.unwrap_or(&location.layout),
            ))
        });
        view.ok_or_else(|| Error::BadPlan(format!("{:?} has no place", plan.graph[tensor].name())))
    }

    fn value(&mut self, tensor: TensorId) -> Result<ValueId, Error> {
        if let Some(&value) = self.values.get(&tensor) {
            return Ok(value);
        }
        let value = self.block.add_value(self.plan.graph[tensor].name(), self.view(tensor, None)?);
        self.values.insert(tensor, value);
        Ok(value)
    }

    fn values(&mut self, tensors: impl Iterator<Item = TensorId>) -> Result<Vec<ValueId>, Error> {
        tensors.map(|tensor| self.value(tensor)).collect()
    }

    fn operand(&mut self, tensor: TensorId, operand: &Operand) -> Result<runtime::Operand, Error> {
        Ok(runtime::Operand {
            value: Some(self.value(tensor)?),
            view: self.view(tensor, Some(&operand.layout))?,
        })
    }

    /// An op that is no step: a view, or a concatenation whose parts are in place. Views of weights are left out.
    fn alias(&mut self, op: OpId) -> Result<Option<Alias>, Error> {
        let (graph, node) = (&self.plan.graph, &self.plan.graph[op]);
        if self.plan.storage.location(node.outputs()[0]).is_none() {
            return Ok(None);
        }
        let kind = match node.op().kind() {
            OpKind::View(View::Copy | View::Reshape(_)) => AliasKind::Reshape,
            OpKind::View(View::Transpose(axes)) => AliasKind::Transpose(axes.to_vec()),
            OpKind::View(View::Slice(slices)) => AliasKind::Slice(slices.clone()),
            OpKind::View(View::Expand(_)) => AliasKind::Broadcast,
            OpKind::View(View::Truncate(..)) => AliasKind::Truncate,
            OpKind::Concat(concat) => AliasKind::Concat(concat.axis),
            _ => return Err(Error::BadPlan(format!("{} is no view", ops::describe(graph, node)))),
        };
        let sources = self.values(node.inputs().iter().copied())?;
        Ok(Some(Alias { result: self.value(node.outputs()[0])?, sources, kind }))
    }
}

impl Emitter<'_> {
    fn block<'p>(&mut self, plan: &'p GraphPlan, frame: Frame) -> Result<BlockWriter<'p>, Error> {
        let mut writer = BlockWriter {
            plan,
            frame,
            number: self.blocks,
            block: Block::default(),
            values: FxHashMap::default(),
        };
        self.blocks += 1;
        let mut steps = plan.steps.iter().enumerate().peekable();
        for &op in plan.storage.order() {
            let node = &plan.graph[op];
            if let OpKind::View(view) = node.op().kind() {
                let require = |condition| {
                    Instruction::Require(Requirement { label: format!("node {:?}", node.name()), condition })
                };
                writer
                    .block
                    .instructions
                    .extend(view.conditions(plan.graph[node.inputs()[0]].shape()).into_iter().map(require));
            }
            let instruction = match steps.next_if(|(_, step)| step.op == op) {
                Some((number, step)) => Some(Instruction::Step(self.step(&mut writer, number, step)?)),
                None => writer.alias(op)?.map(Instruction::Alias),
            };
            writer.block.instructions.extend(instruction);
        }
        Ok(writer)
    }

    fn step(
        &mut self,
        writer: &mut BlockWriter<'_>,
        number: usize,
        planned: &PlannedStep,
    ) -> Result<runtime::Step, Error> {
        let (graph, lowered) = (&writer.plan.graph, &planned.lowered);
        let (node, mut inputs) = (&graph[planned.op], Vec::new());
        for (position, input) in lowered.inputs.iter().enumerate() {
            inputs.push(match self.weights.segment(writer.number, number, position) {
                Some(segment) => {
                    let view = BufferView::new(Memory::Weight(segment), 0, input.dtype, &input.layout);
                    runtime::Operand { value: None, view }
                }
                None => writer.operand(node.inputs()[input.port], input)?,
            });
        }
        let outputs =
            lowered.outputs.iter().map(|output| writer.operand(node.outputs()[output.port], output));
        let outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        let scratch = shifted(&writer.plan.arena.scratch[number], writer.frame.start);
        let action = match &lowered.action {
            Action::Kernel(spec) => runtime::Action::Kernel(spec.clone()),
            Action::Reference(op) => runtime::Action::Reference(op.clone()),
            Action::GatherRows => runtime::Action::GatherRows,
            Action::Custom(evaluator) => {
                self.custom_ops.push((format!("{:?}", node.op().kind()), Arc::clone(evaluator)));
                runtime::Action::Custom(self.custom_ops.len() - 1)
            }
            Action::Control(flow) => {
                let places = inputs.iter().map(|input| (input.view.memory, input.view.offset));
                let frame = Frame {
                    start: scratch.start,
                    outer_inputs: lowered.inputs.iter().map(|input| input.port).zip(places).collect(),
                    outer_outputs: outputs.iter().map(|output| output.view.offset).collect(),
                };
                self.control(planned, *flow, &frame)?
            }
        };
        let overwritten = writer.plan.storage.layouts(graph, planned.op)?.overwritten;
        let in_place = lowered.inputs.iter().position(|input| Some(input.port) == overwritten);
        Ok(runtime::Step {
            in_place,
            scratch,
            ..runtime::Step::new(ops::describe(graph, node), action, inputs, outputs)
        })
    }

    fn control(
        &mut self,
        planned: &PlannedStep,
        flow: Flow,
        frame: &Frame,
    ) -> Result<runtime::Action, Error> {
        let mut body = |index: usize| {
            let plan = &planned.bodies()[index];
            let mut writer = self.block(plan, frame.clone())?;
            let (own, captured) = plan.graph.inputs().split_at(flow.body_inputs());
            let passed = planned.lowered.inputs[flow.op_inputs()..].iter();
            let passed = passed.map(|input| captured[input.port - flow.op_inputs()]);
            let arguments = writer.values(own.iter().copied().chain(passed))?;
            let results = &plan.graph.outputs()[..frame.outer_outputs.len()];
            let results = writer.values(results.iter().map(|output| output.tensor))?;
            Ok::<_, Error>(Body { arguments, block: writer.block, results })
        };
        Ok(match flow {
            Flow::If => runtime::Action::If([body(0)?, body(1)?]),
            Flow::For { trips, carried } => {
                runtime::Action::Loop { trips: Some(trips), carried, body: body(0)? }
            }
            _ => runtime::Action::Loop { trips: None, carried: flow.carried(), body: body(0)? },
        })
    }
}

fn shifted(bytes: &Range<usize>, by: usize) -> Range<usize> {
    if bytes.is_empty() { 0..0 } else { bytes.start + by..bytes.end + by }
}
