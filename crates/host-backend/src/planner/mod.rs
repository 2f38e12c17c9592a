//! The passes that make one plan of a graph. The search for a budget runs them again for each rewrite that it tries.

mod bodies;

use std::sync::Arc;

use ir_core::OpId;
use ops::{Control, Graph, Op, OpKind, Signature};
use transforms::{
    Budget, CostModel, FitReport, PassLog, Planned, Planner, Storage, StorageOptions, TradeOff,
};

pub(crate) use bodies::OuterOperands;

use crate::adapt::adapt;
use crate::arena::Arena;
use crate::graph_plan::{GraphPlan, PlannedStep};
use crate::lower::Action;
use crate::target::Host;
use crate::weights::WeightTable;
use crate::{Error, Options, cost_model, fuse};

struct HostPlanner<'a> {
    host: Host,
    options: &'a Options,
    outer: &'a OuterOperands,
}

/// What a plan holds besides its graph and its storage.
struct Details {
    steps: Vec<PlannedStep>,
    arena: Arena,
    weights: WeightTable,
    log: PassLog,
}

/// Plans a graph within the options' budget.
pub(crate) fn plan(
    mut graph: Graph,
    options: &Options,
    outer: &OuterOperands,
    log: &mut PassLog,
) -> Result<(GraphPlan, WeightTable, FitReport), Error> {
    log.run("adapt", || {
        adapt(&mut graph, options)?;
        Ok::<_, Error>(((), format!("{} ops", graph.nodes().count())))
    })?;
    if let Some(piece_bytes) = options.piece_bytes {
        log.run("cut", || {
            let (host, constraints) = (Host::new(options), &options.storage.constraints);
            let count = transforms::cut_weights(&mut graph, constraints, piece_bytes, &|graph, op| {
                host.loaded_bytes(graph, op)
            })?;
            Ok::<_, Error>(((), format!("{count} ops cut to load about {piece_bytes} bytes at a time")))
        })?;
    }
    log.run_nested("fit", || {
        let (Planned { graph, storage, bytes, details, .. }, report) = fit(graph, options, outer)?;
        let saved = report.whole_bytes.saturating_sub(bytes);
        let summary =
            format!("{} rewrites save {saved} bytes, after {} plans", report.rewrites.len(), report.plans);
        let Details { steps, arena, weights, log } = details;
        Ok(((GraphPlan { graph, storage, steps, arena }, weights, report), summary, log))
    })
}

pub(crate) fn trade_offs(mut graph: Graph, options: &Options) -> Result<Vec<TradeOff>, Error> {
    adapt(&mut graph, options)?;
    transforms::trade_offs(graph, &HostPlanner::new(options, &OuterOperands::default()), &options.progress)
}

/// If a budget cannot be met otherwise, this tries again without Winograd's method, which needs scratch.
fn fit(
    graph: Graph,
    options: &Options,
    outer: &OuterOperands,
) -> Result<(Planned<Details>, FitReport), Error> {
    let fit = |graph, own: &Options| {
        transforms::fit(graph, &HostPlanner::new(own, outer), own.budget, &own.progress)
    };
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

impl<'a> HostPlanner<'a> {
    fn new(options: &'a Options, outer: &'a OuterOperands) -> Self {
        Self { host: Host::new(options), options, outer }
    }

    /// Plans an op's bodies once, however many plans of the outer graph are made.
    fn bodies(&self, control: &Control) -> Result<Arc<[GraphPlan]>, Error> {
        if let Some(plans) = self.host.bodies.borrow().get(control) {
            return Ok(Arc::clone(plans));
        }
        let plans = control.bodies().iter().cloned().map(|mut body| {
            let (options, outer) = bodies::prepare(&mut body, control.flow(), self.options)?;
            Ok(plan(body, &options, &outer, &mut PassLog::default())?.0)
        });
        let plans: Arc<[_]> = plans.collect::<Result<_, Error>>()?;
        self.host.bodies.borrow_mut().insert(control.clone(), Arc::clone(&plans));
        Ok(plans)
    }

    fn bodies_of(&self, op: &Op) -> Result<Option<Arc<[GraphPlan]>>, Error> {
        if let OpKind::Control(control) = op.kind() { self.bodies(control).map(Some) } else { Ok(None) }
    }

    fn lower(&self, graph: &Graph, storage: &Storage, op: OpId) -> Result<PlannedStep, Error> {
        let lowered = self.host.lower(graph, op, &storage.layouts(graph, op)?)?;
        let lowered =
            lowered.ok_or_else(|| transforms::Error::Unrunnable(ops::describe(graph, &graph[op])))?;
        Ok(PlannedStep::new(op, lowered, self.bodies_of(graph[op].op())?))
    }
}

impl CostModel for HostPlanner<'_> {
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64 {
        let loaded =
            if self.options.piece_bytes.is_some() { cost_model::weight_bytes(op, signature) } else { 0 };
        let machine = &self.options.machine;
        cost_model::cycles(machine, op, signature)
            .saturating_add(cost_model::load_cycles(machine, loaded as f64) as u64)
    }
}

impl Planner for HostPlanner<'_> {
    type Details = Details;
    type Error = Error;

    fn plan(&self, mut graph: Graph) -> Result<Planned<Details>, Error> {
        let (host, options, mut log) = (&self.host, self.storage_options(), PassLog::default());
        graph.nodes().try_for_each(|(_, node)| self.bodies_of(node.op()).map(drop))?;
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
            let steps: Vec<_> = storage
                .steps()
                .iter()
                .map(|&op| self.lower(&graph, &storage, op))
                .collect::<Result<_, _>>()?;
            let untuned = steps
                .iter()
                .filter(|step| matches!(step.lowered.action, Action::Reference(_) | Action::Custom(_)));
            let level = self.options.machine.level();
            let summary = format!(
                "{} steps for {level}, {} of them with no tuned kernel",
                steps.len(),
                untuned.count()
            );
            Ok::<_, Error>((steps, summary))
        })?;
        let external = self.outer.buffers(&graph, &storage)?;
        let arena = log.run("pack", || {
            let arena = Arena::assign(&graph, &storage, &options.states, &external)?;
            let summary = format!("{} buffers in {} bytes", arena.offsets.len(), arena.bytes);
            Ok::<_, Error>((arena, summary))
        })?;
        let learned = options.states.iter().filter(|state| state.is_learned).map(|state| state.input);
        let weights = WeightTable::new(&graph, &steps);
        let mut planned = Planned::new(graph, storage, arena.bytes, Details { steps, arena, weights, log });
        planned.weights = planned.details.weights.held.clone();
        planned.external.extend(external.into_iter().map(|(buffer, _)| buffer).chain(learned));
        Ok(planned)
    }

    fn storage_options(&self) -> &StorageOptions {
        &self.options.storage
    }
}
