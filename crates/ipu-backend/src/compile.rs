//! From a graph to a program that fits.

use std::collections::BTreeMap;

use ir_core::{OpId, Placement, TensorId};
use ops::{Graph, Ir, Op, OpKind, describe};
use topocons::TopoCons;
use transforms::{Budget, FitReport, PassLog, Sharding};

use crate::plan::Planner;
use crate::training::TrainingGraphs;
use crate::{Error, Options, Overflow, Program, TrainingConfig, expand, lower, split};

/// How hard one attempt tries to save memory.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// The planner's price of a byte on a tile, in cycles.
    pub(crate) thrift: f64,
    /// The arguments of a call may take this part of an IPU.
    argument_share: usize,
    /// The weights of a phase may take this part.
    phase_share: usize,
    /// Whether the stages of a pipeline are balanced by their cycles, rather than by their weights.
    balances_cycles: bool,
}

/// They are tried in turn, until one fits.
const ATTEMPTS: [Attempt; 2] = [
    Attempt { thrift: 1.0 / 16.0, argument_share: 8, phase_share: 3, balances_cycles: true },
    Attempt { thrift: 4.0, argument_share: 32, phase_share: 16, balances_cycles: false },
];

impl Program {
    /// Compiles a graph whose calls have been [inlined](transforms::inline_calls), and logs each pass.
    ///
    /// # Errors
    /// If it has control flow, its placement contradicts itself or the options, or it does not fit.
    pub fn compile(graph: &Graph, options: &Options, log: &mut PassLog) -> Result<Self, Error> {
        options.check()?;
        let prepared = prepare(graph, options, log)?;
        let has_phases = graph.nodes().any(|(_, node)| node.placement().execution_phase.is_some());
        let weights =
            graph.tensors().filter_map(|(_, tensor)| tensor.constant()).map(|value| value.bytes().len());
        let must_stream = has_phases || weights.sum::<usize>() / options.ipus > options.machine.bytes();
        let streaming: &[bool] = match (options.phases, must_stream) {
            (false, _) => &[false],
            (true, false) => &[false, true],
            (true, true) => &[true],
        };

        let mut program = Search::new(options, None, log).run(&prepared, streaming)?;
        let port = |name: &str, tensor: TensorId| (name.to_owned(), graph[tensor].ty().clone());
        program.inputs = graph.inputs().iter().map(|&input| port(graph[input].name(), input)).collect();
        program.outputs = graph.outputs().iter().map(|output| port(&output.name, output.tensor)).collect();
        Ok(program)
    }
}

/// Tries ever slower and smaller programs, until one fits the tiles and the budget.
pub(crate) struct Search<'a> {
    options: &'a Options,
    /// What the program is to learn, if it trains.
    lesson: Option<&'a TrainingConfig>,
    log: &'a mut PassLog,
    /// The smallest so far that fits the tiles.
    least: Option<Program>,
    /// How slow a program may be for [`Budget::Min`].
    allowed_cycles: Option<u64>,
    /// Why the nearest miss did not.
    overflow: Option<Box<Overflow>>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(
        options: &'a Options,
        lesson: Option<&'a TrainingConfig>,
        log: &'a mut PassLog,
    ) -> Self {
        Self { options, lesson, log, least: None, allowed_cycles: None, overflow: None }
    }

    pub(crate) fn run(&mut self, graph: &Graph, streaming: &[bool]) -> Result<Program, Error> {
        let mut is_done = false;
        for (&streams, attempt) in
            streaming.iter().flat_map(|streams| ATTEMPTS.map(|attempt| (streams, attempt)))
        {
            is_done = is_done || self.attempt(attempt, graph.clone(), FitReport::default(), streams)?;
        }
        // Splitting the forward pass would save nothing, as the backward pass needs its results.
        if !is_done
            && self.options.budget != Budget::Whole
            && self.lesson.is_none()
            && (self.least.is_some()
                || self.overflow.as_ref().is_some_and(|overflow| !overflow.is_due_to_weights()))
        {
            for (graph, fit_report) in split::smaller(graph, &self.options.machine) {
                if self.attempt(ATTEMPTS[1], graph, fit_report, streaming.contains(&true))? {
                    break;
                }
            }
        }
        match (self.least.take(), self.options.budget) {
            (Some(program), Budget::Bytes(budget)) if program.max_tile_bytes() > budget => {
                Err(Error::OverBudget {
                    budget,
                    least: program.max_tile_bytes(),
                    peak: Box::new(program.peak),
                })
            }
            (Some(program), _) => Ok(program),
            (None, _) => Err(self.overflow.take().expect("an attempt either fits or overflows").into()),
        }
    }

    /// Makes one attempt, and says whether that ends the search.
    fn attempt(
        &mut self,
        attempt: Attempt,
        graph: Graph,
        fit_report: FitReport,
        streams: bool,
    ) -> Result<bool, Error> {
        let compiled = match self.lesson {
            Some(lesson) => attempt.compile_training(graph, lesson, self.options, self.log),
            None => attempt.compile(graph.try_into()?, self.options, streams, None, self.log),
        };
        let program = match compiled {
            Err(Error::DoesNotFit(overflow)) => {
                // One vertex says less than a whole tile of how far the model is from fitting.
                let both = self.overflow.take().into_iter().chain([overflow]);
                self.overflow = both.min_by_key(|overflow| (overflow.is_one_vertex, overflow.needed_bytes));
                return Ok(false);
            }
            outcome => Program { fit_report, ..outcome? },
        };
        let (bytes, cycles) = (program.max_tile_bytes(), program.cycles().total());
        let is_quick = cycles <= *self.allowed_cycles.get_or_insert(cycles.saturating_mul(2));
        let is_least = self.least.as_ref().is_none_or(|least| bytes < least.max_tile_bytes());
        if is_least && (is_quick || self.options.budget != Budget::Min) {
            self.least = Some(program);
        }
        Ok(match self.options.budget {
            Budget::Bytes(budget) => bytes <= budget,
            budget => budget != Budget::Min,
        })
    }
}

/// The graph of one micro-batch, with only ops that the tiles can share.
pub(crate) fn prepare(graph: &Graph, options: &Options, log: &mut PassLog) -> Result<Graph, Error> {
    ops::verify_types(graph)?;
    let mut graph = graph.clone();
    graph.prune();
    let runs_graphs = |op: &Op| matches!(op.kind(), OpKind::Call(_) | OpKind::Control(_));
    if let Some((_, node)) = graph.nodes().find(|(_, node)| runs_graphs(node.op())) {
        return Err(Error::ControlFlow(describe(&graph, node)));
    }
    for op in graph.ops_since(0) {
        let plain = graph[op].op().clone().with_in_place(None);
        *graph.op_mut(op)? = plain;
    }
    if options.micro_batches > 1 {
        graph = log.run("micro-batch", || {
            let summary = format!("one of {}", options.micro_batches);
            transforms::micro_batch(&graph, options.micro_batches).map(|graph| (graph, summary))
        })?;
    }
    log.run("expand", || {
        expand::expand(&mut graph, &options.machine).map(|count| ((), format!("{count} ops written out")))
    })?;
    ops::verify(&graph.clone().try_into()?)?;
    Ok(graph)
}

impl Attempt {
    pub(crate) fn compile(
        self,
        mut ir: Ir,
        options: &Options,
        streams: bool,
        course: Option<&TrainingGraphs>,
        log: &mut PassLog,
    ) -> Result<Program, Error> {
        let (machine, mut constraints) = (&options.machine, TopoCons::new());
        let mut planner = Planner::new(machine, self.thrift);
        log.run("shard", || {
            // A graph that trains has its places already.
            let attempt = Self { balances_cycles: self.balances_cycles && course.is_none(), ..self };
            let sharding = attempt.sharding(&ir, options, streams, &mut planner)?;
            Ok::<_, Error>((
                (),
                format!("{} copies between IPUs", transforms::shard(&mut ir, &constraints, &sharding)?),
            ))
        })?;
        if streams {
            log.run("phases", || {
                let phases =
                    transforms::stream_weights(&mut ir, &mut constraints, machine.bytes() / self.phase_share);
                phases.map(|phases| ((), format!("{phases} phases")))
            })?;
        }
        if options.outline {
            log.run("outline", || {
                let calls =
                    transforms::outline(&mut ir, &mut constraints, machine.bytes() / self.argument_share);
                calls.map(|calls| ((), format!("{calls} calls of {} subgraphs", ir.graphs().len() - 1)))
            })?;
        }
        let mut program = log.run("lower", || {
            let (program, _) = lower::lower(&ir, &constraints, options, course, &mut planner)?;
            let summary =
                format!("{} distinct steps, {} codelets", program.steps.len(), program.codelets.len());
            Ok::<_, Error>((program, summary))
        })?;
        if program.stages.len() > options.micro_batches {
            return Err(Error::TooFewMicroBatches {
                stages: program.stages.len(),
                micro_batches: options.micro_batches,
            });
        }
        log.run("pack", || {
            program.allocate()?;
            Ok::<_, Error>(((), format!("at most {} bytes of data on a tile", program.max_tile_bytes())))
        })?;
        Ok(program)
    }

    pub(crate) fn sharding(
        self,
        ir: &Ir,
        options: &Options,
        streams: bool,
        planner: &mut Planner,
    ) -> Result<Sharding, Error> {
        let machine = &options.machine;
        let mut sharding = Sharding::new(options.ipus as u32);
        sharding.pipelined = options.is_pipelined();
        if self.balances_cycles && options.micro_batches > 1 && options.ipus > 1 {
            sharding.cycles = Some(cycles_by_op(ir, options, planner)?);
            // The rest of an IPU is left for activations, buffers and code.
            sharding.weight_limit = if streams { usize::MAX } else { machine.bytes() / 3 * 2 };
            sharding.link_bytes_per_cycle = (machine.link_bytes_per_second / machine.clock_hertz) as u64;
        }
        Ok(sharding)
    }
}

/// What each op costs when all are on one IPU, were that large enough.
fn cycles_by_op(ir: &Ir, options: &Options, planner: &mut Planner) -> Result<BTreeMap<OpId, u64>, Error> {
    let mut ir = ir.clone();
    ir.main()
        .ops_since(0)
        .into_iter()
        .try_for_each(|op| ir.main_mut().set_placement(op, Placement::default()))?;
    let (program, sources) =
        lower::lower(&ir, &TopoCons::new(), &Options::new(options.machine.clone()), None, planner)?;
    let mut cycles = BTreeMap::<OpId, u64>::new();
    for (step, op) in program.steps.iter().zip(sources).filter_map(|(step, op)| Some((step, op?))) {
        *cycles.entry(op).or_default() += step.cycles.total();
    }
    Ok(cycles)
}
