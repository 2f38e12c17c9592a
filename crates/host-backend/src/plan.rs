//! A compiled graph: its checked program, and what explains that program in the graph's terms.

use std::ops::Range;
use std::sync::Arc;

use ir_core::{DType, OpId, TensorId};
use kernels::ThreadPool;
use ops::{Evaluator, Graph};
use runtime::{CheckedProgram, Executable, Program, Residency};
use transforms::{FitReport, LiveSegment, PassLog, TradeOff};

use crate::graph_plan::{self, GraphPlan};
use crate::limit::{self, Candidate};
use crate::planner::{self, OuterOperands};
use crate::weights::{SegmentSource, WeightCache, WeightTable};
use crate::{Error, Footprint, Options, Unpacked, emit, residency};

/// A graph's checked program, with the graph that it came from. It has not touched the weights yet.
#[derive(Debug)]
pub struct Plan {
    program: CheckedProgram,
    custom_ops: Vec<Arc<Evaluator>>,
    main: GraphPlan,
    weights: WeightTable,
    fit_report: FitReport,
    /// What a run's loads cost, in bytes.
    load_cost: f64,
}

/// A step of the program's main block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Its op in the plan's [`graph`](Plan::graph).
    pub op: OpId,
    /// The method of its kernel, `reference` if it has no tuned kernel, or `bodies` for a branch or a loop.
    pub method: &'static str,
}

/// A buffer of the arena, or a step's scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it lies, counted from the end of any [learned](Plan::learned_bytes) states.
    pub bytes: Range<usize>,
    /// The program points at which it is live. Point 0 is before the first step, step `i` runs at point `i + 1`, and
    /// one more point follows the last step.
    pub live_range: Range<usize>,
    /// Which of those bytes are live when. Other buffers may use the rest.
    pub segments: Vec<LiveSegment>,
    /// The inputs and step results that it holds, each with the point at which it is defined. Empty for scratch.
    pub tensors: Vec<(usize, TensorId)>,
    /// Why the first of them needed memory of its own, for people. `None` for an input or scratch.
    pub reason: Option<String>,
}

/// One of the program's weight segments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedWeight<'a> {
    /// The name of the node that first reads it.
    pub node: &'a str,
    /// The ops of that step, such as `Conv+Add+Relu`.
    pub op: &'a str,
    /// The type of its elements.
    pub dtype: DType,
    /// Its size, less what an earlier segment shares with it.
    pub bytes: usize,
    /// Whether it stays in memory.
    pub residency: Residency,
}

impl Candidate for Plan {
    fn plan(graph: Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        let (main, weights, fit_report) = planner::plan(graph, options, &OuterOperands::default(), log)?;
        let (program, custom_ops, load_cost) = log.run("check", || {
            let (mut program, custom_ops) = emit::program(&main, &weights, options)?;
            let assign = |least| residency::assign(&mut program, least, options.memory_limit.unwrap_or(0));
            let load_cost = options.least_streamed_bytes().map_or(0.0, assign);
            Ok::<_, Error>((
                (program.check()?, custom_ops, load_cost),
                "every read sees its value".to_owned(),
            ))
        })?;
        Ok(Self { program, custom_ops, main, weights, fit_report, load_cost })
    }

    fn least_footprint(&self) -> Footprint {
        self.footprint_with(|residency| residency == Residency::Resident)
    }

    fn learned_bytes(&self) -> usize {
        self.main.arena.learned_bytes
    }

    fn costs(&self) -> [f64; 2] {
        [self.fit_report.extra_time(), self.load_cost]
    }
}

impl Plan {
    /// Plans a graph that has no calls. It is best [simplified](transforms::simplify) first.
    ///
    /// The machine in the options need not be this one.
    pub fn new(graph: Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        let Some(limit) = options.memory_limit else { return Self::plan(graph, options, log) };
        let (plan, passes) = limit::plan_within(&graph, options, limit, log)?;
        *log = passes;
        Ok(plan)
    }

    /// Some budgets that a graph could meet, and the time that each would cost.
    pub fn trade_offs(graph: Graph, options: &Options) -> Result<Vec<TradeOff>, Error> {
        planner::trade_offs(graph, options)
    }

    /// The program.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Drops the graph, and keeps only the program and what its weights are made from.
    pub fn into_unpacked(self) -> Result<Unpacked, Error> {
        let graphs: Vec<_> =
            graph_plan::blocks(&self.main.graph, &self.main.steps).iter().map(|&(graph, _)| graph).collect();
        Ok(Unpacked {
            sources: SegmentSource::all(&self.weights, &graphs)?,
            program: self.program,
            custom_ops: self.custom_ops,
        })
    }

    /// Short for [`into_unpacked`](Self::into_unpacked) and [`Unpacked::into_executable`].
    pub fn into_executable(self, cache: &WeightCache, pool: &ThreadPool) -> Result<Executable, Error> {
        self.into_unpacked()?.into_executable(cache, pool)
    }

    /// The graph as it runs: fused, with its copies and its in-place decisions.
    pub fn graph(&self) -> &Graph {
        &self.main.graph
    }

    /// What was rewritten to make the arena smaller.
    pub fn fit_report(&self) -> &FitReport {
        &self.fit_report
    }

    /// The steps, in order.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step> {
        self.main.steps.iter().map(|step| Step { op: step.op, method: step.lowered.method })
    }

    /// What lies where in the arena, and when.
    pub fn buffers(&self) -> Vec<Buffer> {
        let GraphPlan { graph, storage, arena, .. } = &self.main;
        let buffers = storage.allocations().iter().zip(&arena.offsets).map(|(allocation, &offset)| Buffer {
            bytes: offset..offset + allocation.bytes,
            live_range: allocation.live_range.clone(),
            segments: allocation.segments.iter().map(|segment| segment.shifted(offset)).collect(),
            tensors: allocation.tensors.clone(),
            reason: allocation.tensors.first().and_then(|&(_, first)| storage.why_unshared(graph, first)),
        });
        buffers.collect()
    }

    /// The bytes of the arena that are live at each [program point](Buffer::live_range).
    pub fn live_bytes(&self) -> &[usize] {
        self.main.storage.live_bytes()
    }

    /// The size of the arena: inputs, outputs, intermediates and scratch.
    pub fn arena_bytes(&self) -> usize {
        self.program.arena_bytes
    }

    /// How many of the arena's first bytes hold [learned](transforms::State::is_learned) states. Like all weights,
    /// they count towards no budget.
    pub fn learned_bytes(&self) -> usize {
        self.main.arena.learned_bytes
    }

    /// Each of the program's weight segments.
    pub fn weights(&self) -> impl Iterator<Item = PlannedWeight<'_>> {
        let blocks = graph_plan::blocks(&self.main.graph, &self.main.steps);
        self.weights.entries.iter().zip(&self.program.weights).map(move |(entry, segment)| {
            let (graph, residency) = (blocks[entry.block].0, segment.residency);
            let bytes = if residency == Residency::Resident { entry.own_bytes } else { segment.bytes };
            PlannedWeight {
                node: graph[entry.reader].name(),
                op: graph[entry.reader].op().name(),
                dtype: graph[entry.tensor].dtype(),
                bytes,
                residency,
            }
        })
    }

    /// All the memory that it takes.
    pub fn footprint(&self) -> Footprint {
        self.footprint_with(|residency| residency != Residency::Streamed)
    }

    fn footprint_with(&self, is_held: fn(Residency) -> bool) -> Footprint {
        let held = self
            .weights()
            .filter(|weight| is_held(weight.residency))
            .map(|weight| runtime::staging_bytes(weight.bytes));
        Footprint {
            arena: self.program.arena_bytes,
            resident_weights: held.fold(0, usize::saturating_add),
            tables: self.program.table_bytes(),
        }
    }

    /// Whether it was planned to stream weights. It then keeps to its limit only if it is [saved](Unpacked::save) and loaded.
    pub fn streams(&self) -> bool {
        self.program.weights.iter().any(|segment| segment.residency != Residency::Resident)
    }

    /// The size of the weights as they are kept: packed, mapped or streamed.
    pub fn weight_bytes(&self) -> usize {
        self.weights.bytes()
    }
}
