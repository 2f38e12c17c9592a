//! A graph as a list of steps over one arena.

mod bodies;
mod buffers;
mod check;
mod passes;

use std::ops::Range;
use std::sync::Arc;

use ir_core::{Layout, OpId, TensorId, TensorType};
use kernels::Machine;
use ops::{Flow, Graph};
use transforms::{Budget, FitReport, PassLog, Planned, ProgressCallback, Storage, StorageOptions, TradeOff};

pub(crate) use bodies::{Bodies, BodyPlanner, Lender};
pub use buffers::Buffer;

use crate::Error;
use crate::adapt::adapt;
use crate::lower::{Action, Lowered};
use crate::weights::{WeightCache, WeightPlan};
use bodies::Loans;
use buffers::Arena;
use passes::{Details, Lend, Passes};

/// What a graph is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The instruction set and the threads.
    pub machine: Machine,
    /// The states and the orders to keep. States lie at the start of the arena, in the order that they are listed.
    pub storage: StorageOptions,
    /// How large the arena may be.
    pub budget: Budget,
    /// Who is told how the search for that goes.
    pub progress: ProgressCallback,
    /// What other plans of the same model have packed already.
    pub weights: WeightCache,
}

impl Options {
    /// No states, no constraints, no budget and no shared weights.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            storage: StorageOptions::default(),
            budget: Budget::default(),
            progress: ProgressCallback::default(),
            weights: WeightCache::default(),
        }
    }
}

/// One call of a kernel or of an op's plain evaluation, or a whole branch or loop.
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

    /// The name of its kernel, `plain` if it has none, or `bodies` for a branch or a loop.
    pub fn method(&self) -> &'static str {
        match &self.lowered.action {
            Action::Kernel(kernel) => kernel.name(),
            Action::Plain(_) => "plain",
            Action::Bodies(_) => "bodies",
        }
    }

    /// The plans of a branch's two bodies, or of a loop's one. Their arenas lie in this step's scratch, but for
    /// the buffers of what they capture, carry and return. Their weights are counted with the outermost plan's.
    pub fn bodies(&self) -> &[Plan] {
        if let Action::Bodies(bodies) = &self.lowered.action { &bodies.plans } else { &[] }
    }

    pub(crate) fn is_loop(&self) -> bool {
        matches!(&self.lowered.action, Action::Bodies(bodies) if bodies.flow != Flow::If)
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
    fit_report: FitReport,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl Plan {
    /// Plans a graph that has no calls. It is best [simplified](transforms::simplify) first.
    pub fn new(graph: Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        Self::with_loans(graph, options, log, &|_, _| Ok(Loans::new()))
    }

    /// Some budgets that a graph could meet, and the time that each would cost.
    pub fn trade_offs(mut graph: Graph, options: &Options) -> Result<Vec<TradeOff>, Error> {
        adapt(&mut graph, &options.storage.constraints)?;
        transforms::trade_offs(graph, &Passes::new(options, &|_, _| Ok(Loans::new())), &options.progress)
    }

    /// `lend` says which buffers lie outside its own arena.
    fn with_loans(
        mut graph: Graph,
        options: &Options,
        log: &mut PassLog,
        lend: Lend<'_>,
    ) -> Result<Self, Error> {
        log.run("adapt", || {
            adapt(&mut graph, &options.storage.constraints)?;
            Ok::<_, Error>(((), format!("{} ops", graph.nodes().count())))
        })?;
        let (Planned { graph, storage, details, .. }, fit_report) = log.run_nested("fit", || {
            let (mut planned, fit_report) = passes::fitted(graph, options, lend)?;
            let summary = format!(
                "{} rewrites save {} bytes, after {} plans",
                fit_report.rewrites.len(),
                fit_report.whole_bytes.saturating_sub(planned.bytes),
                fit_report.plans
            );
            let inner = std::mem::take(&mut planned.details.log);
            Ok::<_, Error>(((planned, fit_report), summary, inner))
        })?;
        let Details { steps, arena, weights, .. } = details;
        let mut plan = Self {
            graph,
            options: options.clone(),
            storage,
            steps,
            arena,
            weights,
            fit_report,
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

    /// What was rewritten to make the arena smaller.
    pub fn fit_report(&self) -> &FitReport {
        &self.fit_report
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// What lies where in the arena, and when.
    pub fn buffers(&self) -> &[Buffer] {
        &self.arena.buffers
    }

    /// The bytes of the arena that are needed at each of the [moments](Buffer::live_range).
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

    /// Itself, and then the parts of each body in the order of the steps.
    pub(crate) fn parts(&self) -> Vec<&Self> {
        let bodies = self.steps.iter().flat_map(Step::bodies);
        std::iter::once(self).chain(bodies.flat_map(Self::parts)).collect()
    }

    /// Lets go of the constants, here and in every body.
    pub(crate) fn release_constants(&mut self) {
        ops::Control::release_constants(&mut self.graph);
        for step in &mut self.steps {
            if let Action::Bodies(bodies) = &mut step.lowered.action {
                Arc::get_mut(bodies)
                    .into_iter()
                    .flat_map(|bodies| &mut bodies.plans)
                    .for_each(Self::release_constants);
            }
        }
    }

    /// The bytes of the buffer that a tensor lies in, and its layout there.
    pub(crate) fn locate(&self, tensor: TensorId) -> Result<(Range<usize>, &Layout), Error> {
        let found = self
            .storage
            .location(tensor)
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
