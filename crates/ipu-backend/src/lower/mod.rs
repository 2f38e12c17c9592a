//! From a sharded graph to steps, variables and messages. Addresses come afterwards.

mod calls;
mod compute;
mod control;
mod gather;
mod placing;
mod shared_weights;
mod stashes;
mod training;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use aliases::{Aliases, AliasesMap};
use ir_core::{GraphId, Layout, OpId, Placement, TensorId};
use ops::{Graph, Ir, Op, OpKind};
use regions::IndexBox;
use rustc_hash::FxHashMap;
use topocons::{Sizes, TopoCons};
use transforms::{Transfer, Weight};

use crate::plan::Planner;
use crate::strided::{Loop, Loops};
use crate::training::TrainingGraphs;
use crate::{Action, Codelet, Contents, Error, Machine, Options, Program, Recipients, Stage, Step};
use value::{Form, Value, ValueId};

/// A program whose variables have no addresses yet, and the op that each of its steps comes from, if one.
pub(crate) fn lower(
    ir: &Ir,
    constraints: &TopoCons,
    options: &Options,
    training: Option<&TrainingGraphs>,
    planner: &mut Planner,
) -> Result<(Program, Vec<Option<OpId>>), Error> {
    let graph = ir.main();
    let stages = graph.nodes().filter_map(|(_, node)| node.placement().pipeline_stage);
    let stages: BTreeSet<_> = stages.filter(|_| options.is_pipelined()).collect();
    let mut lowering = Lowering {
        ir,
        aliases: AliasesMap::new(ir)?,
        constraints,
        training,
        planner,
        program: Program::empty(options, stages.len().max(1)),
        stages: stages.into_iter().zip(0..).collect(),
        values: Vec::new(),
        tensors: FxHashMap::default(),
        weights: FxHashMap::default(),
        functions: FxHashMap::default(),
        rings: FxHashMap::default(),
        sums: FxHashMap::default(),
        codelets: FxHashMap::default(),
        nests: Nests::default(),
        resident_bytes: vec![0; options.ipus * options.machine.tiles],
        calls: 1,
        body: Body::Stage(0),
        sources: Vec::new(),
    };
    lowering.inputs();
    lowering.graph(graph)?;
    lowering.outputs()?;
    lowering.program.update = training.map(|training| lowering.update(training)).transpose()?;

    let Lowering { mut program, nests, mut sources, .. } = lowering;
    program.nests = nests.list;
    program.estimate_steps();
    sources.resize(program.steps.len(), None);
    Ok((program, sources))
}

/// An outlined subgraph that has been lowered.
#[derive(Clone)]
struct Function {
    number: usize,
    parameters: Vec<ValueId>,
    results: Vec<ValueId>,
}

/// Where steps are being added.
#[derive(Clone, Copy)]
enum Body {
    Stage(usize),
    Function(usize),
}

struct Lowering<'a> {
    ir: &'a Ir,
    /// For the main graph and each outlined subgraph.
    aliases: AliasesMap<&'a Ir>,
    constraints: &'a TopoCons,
    training: Option<&'a TrainingGraphs>,
    planner: &'a mut Planner,
    program: Program,
    /// The program's stage for each of the graph's. Empty without a pipeline.
    stages: BTreeMap<u32, usize>,
    values: Vec<Value>,
    tensors: FxHashMap<TensorId, ValueId>,
    /// Each constant or parameter on each IPU that reads it.
    weights: FxHashMap<(TensorId, usize), ValueId>,
    functions: FxHashMap<GraphId, Function>,
    /// The entries of each tensor's stash.
    rings: FxHashMap<TensorId, Vec<ValueId>>,
    /// For each parameter that is trained, the sum of its gradients.
    sums: FxHashMap<TensorId, ValueId>,
    codelets: FxHashMap<Codelet, (u32, usize)>,
    nests: Nests,
    /// The bytes of weights and inputs on each tile so far.
    resident_bytes: Vec<u128>,
    /// How often the graph being lowered is called. Its arguments will lie as its parameters do, so those weigh as much.
    calls: usize,
    body: Body,
    sources: Vec<Option<OpId>>,
}

/// The distinct nests of loops.
#[derive(Default)]
struct Nests {
    list: Vec<Vec<Loop>>,
    numbers: FxHashMap<Loops, u32>,
}

impl Nests {
    fn number(&mut self, loops: Loops) -> u32 {
        *self.numbers.entry(loops).or_insert_with_key(|loops| {
            self.list.push(loops.to_vec());
            self.list.len() as u32 - 1
        })
    }

    fn dense(&mut self, len: usize) -> u32 {
        self.number([Loop { len, from: 1, to: 1 }].into_iter().collect())
    }
}

fn ipu_of(placement: Placement) -> usize {
    placement.virtual_graph.unwrap_or(0) as usize
}

fn schedule(aliases: &Aliases<'_, Op>, constraints: &TopoCons) -> Result<Vec<OpId>, Error> {
    Ok(topocons::schedule(aliases, constraints, &Sizes::default(), &topocons::Options::quick())?.order)
}

impl Lowering<'_> {
    fn machine(&self) -> &Machine {
        &self.program.options.machine
    }

    fn stage_of(&self, placement: Placement) -> usize {
        placement.pipeline_stage.and_then(|stage| self.stages.get(&stage).copied()).unwrap_or(0)
    }

    /// Adds a step to the body being lowered, and gives its number.
    fn add_step(&mut self, step: Step) -> usize {
        let number = self.program.steps.len();
        self.program.steps.push(step);
        self.add_action(Action::Step(number));
        number
    }

    fn add_action(&mut self, action: Action) {
        match self.body {
            Body::Stage(stage) => self.program.stages[stage].body.push(action),
            Body::Function(function) => self.program.functions[function].push(action),
        }
    }

    /// The last step of the stage being lowered if it does the same on the same IPU, or else this one, added.
    fn continue_step(&mut self, step: Step) -> usize {
        if let Body::Stage(stage) = self.body
            && let Some(&Action::Step(last)) = self.program.stages[stage].body.last()
            && (&self.program.steps[last].op, self.program.steps[last].ipu) == (&step.op, step.ipu)
        {
            return last;
        }
        self.add_step(step)
    }

    /// Where a tensor of the main graph is made, or else where it is first read.
    fn location(&self, tensor: TensorId) -> Placement {
        let graph = self.ir.main();
        let readers = graph[tensor]
            .consumers()
            .map(|port| port.op)
            .filter(|&op| Transfer::of(graph[op].op()).is_none());
        let mut ops = graph[tensor].producer().into_iter().chain(readers);
        ops.next().map(|op| graph[op].placement()).unwrap_or_default()
    }

    fn inputs(&mut self) {
        let graph = self.ir.main();
        for (number, &input) in graph.inputs().iter().enumerate() {
            let (tensor, placement) = (&graph[input], self.location(input));
            self.body = Body::Stage(self.stage_of(placement));
            let step = self.continue_step(Step::new("Input", tensor.name(), ipu_of(placement)));
            let value = self.add_value(
                tensor.name(),
                tensor.ty(),
                ipu_of(placement),
                Form::Unplaced(Contents::Input(number), Some(step)),
            );
            self.tensors.insert(input, value);
        }
    }

    fn outputs(&mut self) -> Result<(), Error> {
        let graph = self.ir.main();
        let returned: Vec<_> = self
            .training
            .map_or_else(|| graph.outputs().iter().collect(), |training| training.returned(graph).collect());
        for (number, output) in returned.into_iter().enumerate() {
            let placement = self.location(output.tensor);
            let value = self.value(graph, output.tensor, ipu_of(placement))?;
            let message = self.message(
                value,
                &IndexBox::full(graph[output.tensor].shape()),
                Recipients::Output(number),
            );
            self.body = Body::Stage(self.stage_of(placement));
            let step = self.continue_step(Step::new("Output", &output.name, ipu_of(placement)));
            self.program.steps[step].messages.push(message);
        }
        Ok(())
    }

    fn graph(&mut self, graph: &Graph) -> Result<(), Error> {
        for op in schedule(&self.aliases.get(graph.id())?, self.constraints)? {
            if let Body::Stage(_) = self.body {
                self.body = Body::Stage(self.stage_of(graph[op].placement()));
            }
            if self.define(graph, op)? {
                graph[op].outputs().iter().try_for_each(|&output| self.add_up(output))?;
                self.sources.resize(self.program.steps.len(), Some(op));
            }
        }
        Ok(())
    }

    /// Gives an op's outputs their values, and says whether it did. A view of a weight is instead made on each IPU that reads it.
    fn define(&mut self, graph: &Graph, op: OpId) -> Result<bool, Error> {
        if matches!(graph[op].outputs(), &[result] if Weight::of(graph, result).is_some()) {
            return Ok(false);
        }
        let results = self.op(graph, op)?;
        self.tensors.extend(graph[op].outputs().iter().copied().zip(results));
        Ok(true)
    }

    /// A tensor, as an op on this IPU finds it.
    fn value(&mut self, graph: &Graph, tensor: TensorId, ipu: usize) -> Result<ValueId, Error> {
        let Some(Weight { root, data, views, .. }) = Weight::of(graph, tensor) else {
            return Ok(*self
                .tensors
                .get(&tensor)
                .ok_or_else(|| ir_core::Error::Undefined(graph[tensor].name().into()))?);
        };
        let mut value = self.weights.get(&(root, ipu)).copied().unwrap_or_else(|| {
            let contents = Contents::Weight(data.clone(), Layout::dense(&data.ty().shape));
            self.add_value(graph[root].name(), data.ty(), ipu, Form::Unplaced(contents, None))
        });
        self.weights.insert((root, ipu), value);
        for view in views {
            let ty = ops::Signature::infer(view, [&self[value].ty])?.outputs()[0].clone();
            value = self.view(value, view, &ty);
        }
        Ok(value)
    }

    fn op(&mut self, graph: &Graph, op: OpId) -> Result<Vec<ValueId>, Error> {
        let node = &graph[op];
        let results: Vec<_> = node.outputs().iter().map(|&output| &graph[output]).collect();
        let names: Vec<_> = results.iter().map(|tensor| tensor.name()).collect();
        let label = [node.name()].into_iter().chain(names.iter().copied()).find(|name| !name.is_empty());
        let step = Step::new(node.op().name(), label.unwrap_or_default(), ipu_of(node.placement()));
        if Transfer::of(node.op()) == Some(Transfer::Load) {
            return Ok(vec![self.load(step, graph, node.inputs()[0])?]);
        }
        let inputs = node.inputs().iter().map(|&input| self.value(graph, input, step.ipu));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        Ok(match node.op().kind() {
            OpKind::View(view) => vec![self.view(inputs[0], view, results[0].ty())],
            OpKind::Concat(concat) => {
                vec![self.join(names[0], &inputs, concat.axis, results[0].ty(), step.ipu)]
            }
            OpKind::Control(control) => self.control(&step, control, &inputs, &names)?,
            OpKind::Call(call) => self.call(step, call.callee(), &inputs, &names)?,
            _ if Transfer::of(node.op()) == Some(Transfer::Restore) => {
                vec![self.restore(step, graph, op, inputs[0])]
            }
            _ if Transfer::of(node.op()).is_some() => vec![self.copy_in(step, inputs[0], names[0])],
            _ => {
                let shared = self.shared_weight(graph, op, &inputs);
                self.compute(step, node.op(), &inputs, &names, shared)?
            }
        })
    }

    /// A weight that a step streams in. Loads that follow each other are one step.
    fn load(&mut self, step: Step, graph: &Graph, tensor: TensorId) -> Result<ValueId, Error> {
        let weight = Weight::of(graph, tensor)
            .ok_or_else(|| ops::Error::Invalid("only a weight can be loaded".into()))?;
        let contents = match weight.layout() {
            Some(layout) => Contents::Streamed(weight.data.clone(), layout),
            None => Contents::Streamed(weight.value()?, Layout::dense(graph[tensor].shape())),
        };
        let (ipu, step) = (step.ipu, self.continue_step(step));
        Ok(self.add_value(
            graph[weight.root].name(),
            graph[tensor].ty(),
            ipu,
            Form::Unplaced(contents, Some(step)),
        ))
    }

    /// A value from another IPU. In a pipeline, the stage before hands it over at the end of its tick.
    fn copy_in(&mut self, step: Step, mut value: ValueId, name: &str) -> ValueId {
        let (Body::Stage(stage @ 1..), true) = (self.body, self.program.options.is_pipelined()) else {
            let (copy, messages) = self.duplicate(value, name, step.ipu);
            let step = self.continue_step(step);
            self.program.steps[step].messages.extend(messages);
            return copy;
        };
        // The stages hand over at once, so one that passes on what it was handed first sets that aside.
        self.body = Body::Stage(stage - 1);
        if self.reads_handover(value, stage - 1) {
            let (own_name, ipu) = (self[value].name.clone(), self[value].ipu);
            let (stashed, messages) = self.duplicate(value, &own_name, ipu);
            self.add_step(Step { messages, ..Step::new("Hold", &own_name, ipu) });
            value = stashed;
        }
        let (copy, messages) = self.duplicate(value, name, step.ipu);
        let handover = *self.program.stages[stage - 1].handover.get_or_insert_with(|| {
            self.program.steps.push(step);
            self.program.steps.len() - 1
        });
        self.program.steps[handover].messages.extend(messages);
        copy
    }

    /// Whether any of a value lies where the stage receives its next micro-batch.
    fn reads_handover(&mut self, value: ValueId, stage: usize) -> bool {
        let Some(step) = stage.checked_sub(1).and_then(|before| self.program.stages[before].handover) else {
            return false;
        };
        let places = self.program.steps[step].messages.iter().flat_map(|message| message.places());
        let arrivals: BTreeSet<_> = places.map(|place| place.variable).collect();
        self.blocks(value, &IndexBox::full(&self[value].ty.shape))
            .iter()
            .any(|block| arrivals.contains(&block.place.variable))
    }
}

impl Step {
    fn new(op: &str, node: &str, ipu: usize) -> Self {
        Self { op: op.into(), node: node.into(), ipu, ..Self::default() }
    }
}

impl Program {
    fn empty(options: &Options, stages: usize) -> Self {
        let (inputs, outputs, functions, steps, variables, codelets, nests, tiles, peak, fit_report) =
            Default::default();
        let (options, stages) = (options.clone(), vec![Stage::default(); stages]);
        Self {
            options,
            inputs,
            outputs,
            stages,
            update: None,
            functions,
            steps,
            variables,
            codelets,
            nests,
            tiles,
            peak,
            fit_report,
        }
    }
}
