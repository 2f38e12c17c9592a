//! A graph as a list of steps over one arena.

mod buffers;
mod check;

use std::ops::Range;

use ir_core::{Layout, OpId, TensorId, TensorType};
use kernels::Machine;
use ops::{Graph, Signature};
use transforms::{PassLog, Storage, StorageOptions};

pub use buffers::Buffer;

use crate::lower::{Action, Lowered};
use crate::target::Host;
use crate::weights::{WeightCache, WeightPlan};
use crate::{Error, fuse};
use buffers::Arena;

/// What a graph is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The instruction set and the threads.
    pub machine: Machine,
    /// The states and the orders to keep. States lie at the start of the arena, in the order that they are listed.
    pub storage: StorageOptions,
    /// What other plans of the same model have packed already.
    pub weights: WeightCache,
}

impl Options {
    /// No states, no constraints and no shared weights.
    pub fn new(machine: Machine) -> Self {
        Self { machine, storage: StorageOptions::default(), weights: WeightCache::default() }
    }
}

/// One call of a kernel, or of an op's plain evaluation.
#[derive(Debug)]
pub struct Step {
    pub(crate) op: OpId,
    pub(crate) lowered: Lowered,
    flops: u64,
}

impl Step {
    /// Its op in the plan's [`graph`](Plan::graph).
    pub fn op(&self) -> OpId {
        self.op
    }

    /// The name of its kernel, or `plain` if it has none.
    pub fn method(&self) -> &'static str {
        match &self.lowered.action {
            Action::Kernel(kernel) => kernel.name(),
            Action::Plain(_) => "plain",
        }
    }

    /// About how many arithmetic operations it takes by the textbook method.
    pub fn flops(&self) -> u64 {
        self.flops
    }
}

/// Where an input or an output lies in the arena.
#[derive(Clone, Debug)]
pub struct Slot {
    name: String,
    ty: TensorType,
    bytes: Range<usize>,
    layout: Layout,
    is_kept: bool,
    is_state: bool,
}

impl Slot {
    /// Its name in the model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The arena's bytes from its first element to its last. An output fills them; an input may have gaps.
    pub fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }

    /// Whether it is intact after a run, as every output is.
    pub fn is_kept(&self) -> bool {
        self.is_kept
    }

    /// Whether it is an input that holds a state's new value after a run.
    pub fn is_state(&self) -> bool {
        self.is_state
    }

    /// Where its elements lie in [`bytes`](Self::bytes).
    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// Everything about how a graph will run, proven safe by the checker. It has not touched the weights yet.
#[derive(Debug)]
pub struct Plan {
    pub(crate) graph: Graph,
    pub(crate) options: Options,
    pub(crate) storage: Storage,
    pub(crate) steps: Vec<Step>,
    pub(crate) arena: Arena,
    pub(crate) weights: WeightPlan,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl Plan {
    /// Plans a graph that has no calls. It is best [simplified](transforms::simplify) first.
    pub fn new(mut graph: Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        let host = Host::new(options);
        graph.prune();
        log.run("fuse", || {
            let removed = fuse::fuse(&mut graph, &host, &options.storage.constraints)?;
            Ok::<_, Error>(((), format!("{removed} ops fused into others, {} left", graph.nodes().count())))
        })?;
        let storage = log.run("storage", || {
            let storage = Storage::plan(&mut graph, &host, &options.storage)?;
            let summary = storage.to_string();
            Ok::<_, Error>((storage, summary))
        })?;
        let steps = log.run("lower", || {
            let steps = lower(&graph, &host, &storage)?;
            let plain = steps.iter().filter(|step| matches!(step.lowered.action, Action::Plain(_))).count();
            let summary =
                format!("{} steps for {}, {plain} of them plain", steps.len(), host.machine.level());
            Ok::<_, Error>((steps, summary))
        })?;
        let arena = log.run("pack", || {
            let arena = Arena::pack(&graph, &storage, &options.storage.states)?;
            let summary = format!("{} buffers in {} bytes", arena.buffers.len(), arena.bytes);
            Ok::<_, Error>((arena, summary))
        })?;

        let weights = WeightPlan::new(&graph, &steps);
        let mut plan = Self {
            graph,
            options: options.clone(),
            storage,
            steps,
            arena,
            weights,
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        log.run("check", || {
            check::check(&plan, plan.storage.order()).map(|()| ((), "every read sees its value".to_owned()))
        })?;
        plan.inputs = plan
            .graph
            .inputs()
            .iter()
            .map(|&input| plan.slot(plan.graph[input].name(), input))
            .collect::<Result<_, _>>()?;
        plan.outputs = plan
            .graph
            .outputs()
            .iter()
            .map(|output| plan.slot(&output.name, output.tensor))
            .collect::<Result<_, _>>()?;
        Ok(plan)
    }

    /// The graph as it runs: fused, with its copies and its in-place decisions.
    /// In an [`Executable`](crate::Executable), its constants have given up their values.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What it was planned for.
    pub fn machine(&self) -> &Machine {
        &self.options.machine
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What lies where in the arena, and when.
    pub fn buffers(&self) -> &[Buffer] {
        &self.arena.buffers
    }

    /// The bytes of the arena that are needed at each of the [moments](Buffer::moments).
    pub fn live_bytes(&self) -> &[usize] {
        self.storage.live_bytes()
    }

    /// The size of the arena: inputs, outputs, intermediates and scratch.
    pub fn arena_bytes(&self) -> usize {
        self.arena.bytes
    }

    /// The size of the weights as they are kept, packed or mapped.
    pub fn weight_bytes(&self) -> usize {
        self.weights.bytes()
    }

    /// The inputs, in the graph's order. A run may overwrite any that is not also an output.
    pub fn inputs(&self) -> &[Slot] {
        &self.inputs
    }

    /// The outputs, in the graph's order. Writing an input may overwrite them.
    pub fn outputs(&self) -> &[Slot] {
        &self.outputs
    }

    /// The bytes of the buffer that a tensor lies in, and its layout there.
    pub(crate) fn locate(&self, tensor: TensorId) -> Result<(Range<usize>, &Layout), Error> {
        let found = self
            .storage
            .home(tensor)
            .and_then(|home| Some((self.arena.range_of(home.buffer)?, &home.layout)));
        found.ok_or_else(|| Error::BadPlan(format!("{:?} has no place", self.graph[tensor].name())))
    }

    /// The bytes from a tensor's first element to its last.
    pub(crate) fn span(&self, tensor: TensorId) -> Result<Range<usize>, Error> {
        let ((buffer, layout), size) = (self.locate(tensor)?, self.graph[tensor].dtype().size());
        Ok(buffer.start + layout.span().start * size..buffer.start + layout.span().end * size)
    }

    fn slot(&self, name: &str, tensor: TensorId) -> Result<Slot, Error> {
        let layout = self.locate(tensor)?.1.rebased();
        let is_kept = self.graph[tensor].is_output();
        let is_state = self.options.storage.states.iter().any(|state| state.input == tensor);
        Ok(Slot {
            name: name.into(),
            ty: self.graph[tensor].ty().clone(),
            bytes: self.span(tensor)?,
            layout,
            is_kept,
            is_state,
        })
    }
}

fn lower(graph: &Graph, host: &Host, storage: &Storage) -> Result<Vec<Step>, Error> {
    let step = |&op: &OpId| {
        let lowered = host.lower(graph, op, &storage.layouts(graph, op)?)?;
        let lowered =
            lowered.ok_or_else(|| transforms::Error::Unrunnable(ops::describe(graph, &graph[op])))?;
        Ok(Step { op, lowered, flops: graph[op].op().flops(&Signature::of(graph, op)?) })
    };
    storage.steps().iter().map(step).collect()
}
