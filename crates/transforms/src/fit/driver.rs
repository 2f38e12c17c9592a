//! The entry points.

use std::any::Any;
use std::cmp::Reverse;
use std::rc::Rc;

use ops::Graph;

use super::candidate::Candidate;
use super::costs::Costs;
use super::planner::{AnyPlan, Planned, Planner};
use super::progress::{ProgressCallback, SearchStats};
use super::report::{FitReport, TradeOff};
use super::search::{Context, Search};
use super::strategy::{self, Searches};
use crate::{Allocation, Error};

/// The most tensors that a refusal names.
const NAMED_TENSORS: usize = 5;

/// How much memory a plan may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Budget {
    /// As little as can be had at full speed.
    #[default]
    FullSpeed,
    /// Whatever it takes with every op whole. This is the quickest to compile.
    Whole,
    /// At most so many bytes, as quickly as possible.
    Bytes(usize),
    /// As little as can be had in about twice the time.
    Min,
}

/// Plans a graph within a budget, by tiling chains of its ops and recomputing tensors where that is needed.
///
/// The values stay the same, but for the rounding of sums that are made in parts. The search is bounded, and
/// gives the same result every time.
///
/// # Errors
/// [`Error::OverBudget`] if the size is below the least that the search reaches, which the error gives. That least
/// does not depend on the budget: every size from it up is met, and no plan is smaller.
pub fn fit<P: Planner>(
    mut graph: Graph,
    planner: &P,
    budget: Budget,
    progress: &ProgressCallback,
) -> Result<(Planned<P::Details>, FitReport), P::Error> {
    if budget == Budget::Whole {
        graph.prune();
        let planned = planner.plan(graph)?;
        let report = FitReport { whole_bytes: planned.bytes, plans: 1, ..FitReport::default() };
        return Ok((planned, report));
    }
    let (planned, report) = with_search(graph, planner, progress, |whole| fit_from(whole, budget))??;
    Ok((planned.map_details(|details| *details.downcast().expect("this planner made the plan")), report))
}

/// Some sizes that [`fit`] can reach and what each would cost, from [`Budget::FullSpeed`] to [`Budget::Min`].
pub fn trade_offs<P: Planner>(
    graph: Graph,
    planner: &P,
    progress: &ProgressCallback,
) -> Result<Vec<TradeOff>, P::Error> {
    with_search(graph, planner, progress, |whole| strategy::trade_offs(&Searches::new(whole.at_full_speed())))
}

/// Plans the graph with every op whole, and runs a search from there. Only that first plan can fail it.
fn with_search<P: Planner, R>(
    mut graph: Graph,
    planner: &P,
    progress: &ProgressCallback,
    run: impl FnOnce(Search<'_>) -> R,
) -> Result<R, P::Error> {
    let plan =
        |graph| Ok::<_, P::Error>(planner.plan(graph)?.map_details(|own| Box::new(own) as Box<dyn Any>));
    graph.prune();
    let first = plan(graph.clone())?;
    let context = Context {
        plan: &|graph| plan(graph).ok(),
        options: planner.storage_options(),
        costs: Costs::new(planner),
        stats: SearchStats::new(progress),
    };
    let result = run(Search::new(&context, graph, first, None));
    context.stats.report(true);
    Ok(result)
}

fn fit_from(whole: Search<'_>, budget: Budget) -> Result<(AnyPlan, FitReport), Error> {
    let (whole_bytes, stats) = (whole.bytes(), &whole.context.stats);
    let search = whole.at_full_speed();
    let found = match budget {
        Budget::FullSpeed | Budget::Whole => { search }.first,
        Budget::Bytes(bytes) => strategy::within(&Searches::new(search), bytes),
        Budget::Min => strategy::min(&Searches::new(search)),
    };
    let Candidate { planned, rewrites, .. } = Rc::into_inner(found).expect("the searches have ended");
    let report =
        FitReport { whole_bytes, rewrites, plans: stats.plans.get(), failed_plans: stats.failures.get() };
    match budget {
        Budget::Bytes(bytes) if planned.bytes > bytes => Err(over_budget(bytes, &planned)),
        _ => Ok((planned, report)),
    }
}

/// The refusal of a budget, which names the largest tensors at the peak of the smallest plan.
fn over_budget(budget: usize, least: &AnyPlan) -> Error {
    let (graph, (peak, _)) = (&least.graph, least.live_bytes().peak());
    let name = |allocation: &Allocation| {
        let latest = allocation.tensors.iter().rfind(|&&(made, _)| made <= peak).map(|&(_, tensor)| tensor);
        let whole = allocation
            .buffer
            .filter(|&buffer| latest.is_none_or(|part| graph[part].ty() != graph[buffer].ty()));
        whole.or(latest).map_or("a step's scratch".into(), |tensor| format!("{:?}", graph[tensor].name()))
    };
    let mut live: Vec<_> = least.own_allocations().filter(|own| own.live_bytes_at(peak) > 0).collect();
    live.sort_by_key(|allocation| Reverse(allocation.live_bytes_at(peak)));
    let obstacles = live.iter().take(NAMED_TENSORS).map(|own| (name(own), own.live_bytes_at(peak))).collect();
    Error::OverBudget { budget, least: least.bytes, obstacles }
}
