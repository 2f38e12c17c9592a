//! The passes that make one plan of a graph. Fitting a budget runs them again for each rewrite that it tries.

use ir_core::OpId;
use ops::{Graph, Op, OpKind, Signature};
use transforms::{Budget, CostModel, FitReport, PassLog, Planned, Planner, Storage, StorageOptions};

use super::bodies::Loans;
use super::buffers::Arena;
use super::{Options, Step};
use crate::lower::Action;
use crate::target::Host;
use crate::weights::WeightPlan;
use crate::{Error, fuse};

/// Says which buffers lie outside a plan's own arena.
pub(super) type Lend<'a> = &'a dyn Fn(&Graph, &Storage) -> Result<Loans, Error>;

pub(super) struct Passes<'a> {
    host: Host,
    options: &'a Options,
    lend: Lend<'a>,
}

pub(super) struct Details {
    pub(super) steps: Vec<Step>,
    pub(super) arena: Arena,
    pub(super) weights: WeightPlan,
    pub(super) log: PassLog,
}

impl<'a> Passes<'a> {
    pub(super) fn new(options: &'a Options, lend: Lend<'a>) -> Self {
        Self { host: Host::new(options), options, lend }
    }
}

/// The plan that meets the options' budget, if need be without the faster methods that take scratch.
pub(super) fn fitted(
    graph: Graph,
    options: &Options,
    lend: Lend<'_>,
) -> Result<(Planned<Details>, FitReport), Error> {
    let fit =
        |graph, own: &Options| transforms::fit(graph, &Passes::new(own, lend), own.budget, &own.progress);
    let least = |error: &Error| match error {
        Error::Graph(transforms::Error::OverBudget { least, .. }) => Some(*least),
        _ => None,
    };
    let convolves = graph.nodes().any(|(_, node)| matches!(node.op().kind(), OpKind::Conv(_)));
    if !(convolves && matches!(options.budget, Budget::Bytes(_))) {
        return fit(graph, options);
    }
    fit(graph.clone(), options).or_else(|first| {
        let Some(bytes) = least(&first) else { return Err(first) };
        let frugal = Options { machine: options.machine.clone().with_scratch_limit(0), ..options.clone() };
        fit(graph, &frugal).map_err(|second| if least(&second) < Some(bytes) { second } else { first })
    })
}

impl CostModel for Passes<'_> {
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64 {
        crate::clock::cycles(&self.host.machine, op, signature)
    }
}

impl Planner for Passes<'_> {
    type Details = Details;
    type Error = Error;

    fn plan(&self, mut graph: Graph) -> Result<Planned<Details>, Error> {
        let (host, options, mut log) = (&self.host, self.storage_options(), PassLog::default());
        host.bodies.plan_all(&graph)?;
        log.run("fuse", || {
            let removed = fuse::fuse(&mut graph, host, &options.constraints)?;
            Ok::<_, Error>(((), format!("{removed} ops fused into others, {} left", graph.nodes().count())))
        })?;
        let storage = log.run("storage", || {
            let storage = Storage::plan(&mut graph, host, options)?;
            let summary = storage.to_string();
            Ok::<_, Error>((storage, summary))
        })?;
        let steps = log.run("lower", || {
            let steps = lower(&graph, host, &storage)?;
            let plain = steps.iter().filter(|step| matches!(step.lowered.action, Action::Plain(_))).count();
            let summary =
                format!("{} steps for {}, {plain} of them plain", steps.len(), host.machine.level());
            Ok::<_, Error>((steps, summary))
        })?;
        let loans = (self.lend)(&graph, &storage)?;
        let arena = log.run("pack", || {
            let arena = Arena::pack(&graph, &storage, &options.states, &loans)?;
            let summary = format!("{} buffers in {} bytes", arena.buffers.len(), arena.bytes);
            Ok::<_, Error>((arena, summary))
        })?;
        let learned = options.states.iter().filter(|state| state.is_learned).map(|state| state.input);
        let weights = WeightPlan::new(&graph, &steps);
        let mut planned =
            Planned::new(graph, storage, arena.own_bytes, Details { steps, arena, weights, log });
        planned.weights = planned.details.weights.held.clone();
        planned.external.extend(loans.into_iter().map(|(buffer, _)| buffer).chain(learned));
        Ok(planned)
    }

    fn storage_options(&self) -> &StorageOptions {
        &self.options.storage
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
