//! From a graph to a program that fits.

use std::collections::BTreeMap;

use ir_core::{OpId, Placement, TensorId};
use ops::{Graph, Ir, Op, OpKind, describe};
use topocons::TopoCons;
use transforms::{PassLog, Sharding};

use crate::plan::Planner;
use crate::{Error, Options, Program, expand, lower};

/// How hard one attempt tries to save memory.
#[derive(Clone, Copy)]
struct Attempt {
    /// The planner's price of a byte on a tile, in cycles.
    thrift: f64,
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

        let mut attempts =
            streaming.iter().flat_map(|&streams| ATTEMPTS.map(|attempt| (attempt, streams))).peekable();
        let mut program = loop {
            let Some((attempt, streams)) = attempts.next() else {
                unreachable!("the last attempt ends the loop")
            };
            match attempt.compile(prepared.clone(), options, streams, log) {
                Err(Error::DoesNotFit(_)) if attempts.peek().is_some() => {}
                outcome => break outcome?,
            }
        };
        let port = |name: &str, tensor: TensorId| (name.to_owned(), graph[tensor].ty().clone());
        program.inputs = graph.inputs().iter().map(|&input| port(graph[input].name(), input)).collect();
        program.outputs = graph.outputs().iter().map(|output| port(&output.name, output.tensor)).collect();
        Ok(program)
    }
}

/// The graph of one micro-batch, with only ops that the tiles can share.
fn prepare(graph: &Graph, options: &Options, log: &mut PassLog) -> Result<Ir, Error> {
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
    let ir = Ir::try_from(graph)?;
    ops::verify(&ir)?;
    Ok(ir)
}

impl Attempt {
    fn compile(
        self,
        mut ir: Ir,
        options: &Options,
        streams: bool,
        log: &mut PassLog,
    ) -> Result<Program, Error> {
        let (machine, mut constraints) = (&options.machine, TopoCons::new());
        let mut planner = Planner::new(machine, self.thrift);
        log.run("shard", || {
            let sharding = self.sharding(&ir, options, streams, &mut planner)?;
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
            let (program, _) = lower::lower(&ir, &constraints, options, &mut planner)?;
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
            let fullest = program.tiles.iter().map(|tile| tile.data_bytes).max().unwrap_or(0);
            Ok::<_, Error>(((), format!("at most {fullest} bytes of data on a tile")))
        })?;
        Ok(program)
    }

    fn sharding(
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
        lower::lower(&ir, &TopoCons::new(), &Options::new(options.machine.clone()), planner)?;
    let mut cycles = BTreeMap::<OpId, u64>::new();
    for (step, op) in program.steps.iter().zip(sources).filter_map(|(step, op)| Some((step, op?))) {
        *cycles.entry(op).or_default() += step.cycles.total();
    }
    Ok(cycles)
}
