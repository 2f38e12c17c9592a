//! One attempt at compiling: the passes from sharding to packing, with one setting of their trade-offs.

use std::collections::BTreeMap;

use ir_core::{OpId, Placement, TensorId};
use ops::{Graph, Ir};
use topocons::TopoCons;
use transforms::{LossGraph, PassLog, Sharding, TrainingGraph};

use crate::plan::Planner;
use crate::training::TrainingGraphs;
use crate::{Error, Options, Program, TrainingConfig, lower};

/// How hard one attempt tries to save memory.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// The planner's cost of a byte on a tile, in cycles.
    byte_cost: f64,
    /// The arguments of a call may take this part of an IPU.
    argument_share: usize,
    /// The weights of a phase may take this part.
    phase_share: usize,
    /// Whether the stages of a pipeline are balanced by their cycles, rather than by their weights.
    balances_cycles: bool,
}

/// They are tried in turn, until one fits.
pub(crate) const ATTEMPTS: [Attempt; 2] = [
    Attempt { byte_cost: 1.0 / 16.0, argument_share: 8, phase_share: 3, balances_cycles: true },
    Attempt { byte_cost: 4.0, argument_share: 32, phase_share: 16, balances_cycles: false },
];

impl Attempt {
    pub(crate) fn compile(
        self,
        mut ir: Ir,
        options: &Options,
        streams: bool,
        training: Option<&TrainingGraphs>,
        log: &mut PassLog,
    ) -> Result<Program, Error> {
        let (machine, mut constraints) = (&options.machine, TopoCons::new());
        let mut planner = Planner::new(machine, self.byte_cost);
        log.run("shard", || {
            // A graph that trains has its places already.
            let attempt = Self { balances_cycles: self.balances_cycles && training.is_none(), ..self };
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
            let (program, _) = lower::lower(&ir, &constraints, options, training, &mut planner)?;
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

    pub(crate) fn compile_training(
        self,
        graph: Graph,
        training: &TrainingGraphs,
        options: &Options,
        log: &mut PassLog,
    ) -> Result<Program, Error> {
        let whole = |name: &str, tensor: TensorId| {
            let mut ty = graph[tensor].ty().clone();
            ty.shape.iter_mut().take(1).for_each(|len| *len *= options.micro_batches);
            (name.to_owned(), ty)
        };
        let inputs = graph.inputs().iter().map(|&input| whole(graph[input].name(), input)).collect();
        let outputs = training.returned(&graph).map(|output| whole(&output.name, output.tensor)).collect();
        Ok(Program {
            inputs,
            outputs,
            ..self.compile(graph.try_into()?, options, false, Some(training), log)?
        })
    }

    /// The forward pass is spread over the IPUs first, so that each backward op can follow its forward op.
    pub(crate) fn training_graphs(
        self,
        mut forward: Graph,
        config: &TrainingConfig,
        options: &Options,
    ) -> Result<TrainingGraphs, Error> {
        let (mut sharded, mut planner) =
            (Ir::try_from(forward.clone())?, Planner::new(&options.machine, self.byte_cost));
        let mut sharding = self.sharding(&sharded, options, false, &mut planner)?;
        sharding.weight_limit /= 2 + config.optimizer.moments().len();
        transforms::shard(&mut sharded, &TopoCons::new(), &sharding)?;
        for op in forward.ops_since(0) {
            forward.set_placement(op, sharded.main()[op].placement())?;
        }

        let mut objective = config.objective.clone();
        objective.batches = objective.batches.saturating_mul(options.micro_batches);
        if let Some(shape) = objective.label_shape.as_mut().filter(|_| options.micro_batches > 1) {
            if !shape.first().is_some_and(|len| len.is_multiple_of(options.micro_batches)) {
                let count = options.micro_batches;
                return Err(Error::BadOptions(format!(
                    "the labels, {shape}, cannot be cut into {count} micro-batches"
                )));
            }
            shape[0] /= options.micro_batches;
        }
        let backward = LossGraph::new(&forward, &config.parameters, &objective)?;
        Ok(TrainingGraphs { update: TrainingGraph::updating(&backward, &config.optimizer)?, backward })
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
        lower::lower(&ir, &TopoCons::new(), &Options::new(options.machine.clone()), None, planner)?;
    let mut cycles = BTreeMap::<OpId, u64>::new();
    for (step, op) in program.steps.iter().zip(sources).filter_map(|(step, op)| Some((step, op?))) {
        *cycles.entry(op).or_default() += step.cycles.total();
    }
    Ok(cycles)
}
