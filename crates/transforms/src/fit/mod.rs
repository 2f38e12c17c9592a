//! Rewriting a graph until its plan fits a budget.
//!
//! Planning is too slow to try every rewrite. So rewrites are judged on a sketch of the first plan, the
//! cheapest set of them that should fit is planned for real, and what that shows corrects the estimates.
//!
//! A sketch is a list of *units*, one for each step. A *chain* is a run of units that is done in pieces, grown
//! backwards from a *seed*, the way that its last unit is cut. In a chain, a *strand* is the part of a tensor that
//! moves along with the pieces, a *job* is the op that makes a strand, and a *turn* is a job's work for one piece.
//! The *menu* lists *segments*: each a chain, or one unit left whole, with its estimated peak and time. The
//! *ladder* has a menu for each version of the graph that recomputes more than the last.
//!
//! One sequence of plans, which is the same for every budget, decides whether a size is met.

mod batch;
mod block;
mod candidate;
mod chain;
mod emit;
mod estimate;
mod ladder;
mod menu;
mod recompute;
mod repeats;
mod report;
mod search;
mod sketch;
mod strategy;
mod terms;
mod watcher;
mod weights;

use std::rc::Rc;

use ir_core::TensorId;
use ops::{Graph, Op, Signature};
use rustc_hash::FxHashSet;

pub use report::{FitReport, Rewrite, RewriteKind, TradeOff};
pub use watcher::{Progress, ProgressCallback};
pub use weights::HeldWeight;

use crate::{Allocation, Error, Storage, StorageOptions};
use candidate::Candidate;
use search::Search;
use strategy::Searches;
use watcher::Tally;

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

/// A back end's plan for a graph.
#[derive(Debug)]
#[non_exhaustive]
pub struct Planned<T> {
    /// The graph as it runs.
    pub graph: Graph,
    /// Its buffers and its order.
    pub storage: Storage,
    /// The size that a budget limits.
    pub bytes: usize,
    /// The weights that it holds. A rewrite that adds much to them is made only to meet a size.
    pub weights: Vec<HeldWeight>,
    /// The [buffers](crate::Home::buffer) that lie elsewhere, and do not count towards that size.
    pub external: Vec<TensorId>,
    /// Whatever else the back end has made.
    pub details: T,
}

impl<T> Planned<T> {
    /// A plan of so many bytes, with no weights and nothing lent.
    pub fn new(graph: Graph, storage: Storage, bytes: usize, details: T) -> Self {
        Self { graph, storage, bytes, weights: Vec::new(), external: Vec::new(), details }
    }

    fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|held| held.bytes).fold(0, usize::saturating_add)
    }

    fn own_allocations(&self) -> impl Iterator<Item = &Allocation> {
        let lent: FxHashSet<_> = self.external.iter().copied().collect();
        self.storage
            .allocations()
            .iter()
            .filter(move |own| own.buffer.is_none_or(|buffer| !lent.contains(&buffer)))
    }

    fn live_bytes(&self) -> Vec<usize> {
        Allocation::live_bytes(self.own_allocations(), self.storage.steps().len())
    }

    fn peak_bytes(&self) -> usize {
        self.live_bytes().into_iter().max().unwrap_or(0)
    }
}

/// A back end's idea of time.
pub trait CostModel {
    /// About how long an op takes as a step of its own. Only the ratios between answers matter.
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64;
}

/// A back end, as [`fit`] sees it.
pub trait Planner: CostModel {
    /// What its plans hold besides their storage.
    type Details;
    /// Why it could not plan.
    type Error: From<Error>;

    /// Plans a graph by editing it. A step must keep the id and the priority of the last op that it does.
    fn plan(&self, graph: Graph) -> Result<Planned<Self::Details>, Self::Error>;

    /// The states and constraints that it plans with. Their ops are left whole.
    fn storage_options(&self) -> &StorageOptions;
}

/// Plans a graph within a budget, running chains of its ops a piece at a time and making tensors twice where
/// that is needed.
///
/// The values stay the same, but for the rounding of sums that are made in parts. The search is bounded, and
/// gives the same result every time. The watcher is told how it goes.
///
/// # Errors
/// [`Error::OverBudget`] if the size is below the least that the search reaches, which the error gives. That least
/// does not depend on the budget: every size from it up is met, and no plan is smaller.
pub fn fit<P: Planner>(
    mut graph: Graph,
    planner: &P,
    budget: Budget,
    watcher: &ProgressCallback,
) -> Result<(Planned<P::Details>, FitReport), P::Error> {
    if budget == Budget::Whole {
        graph.prune();
        let planned = planner.plan(graph)?;
        let fitting = FitReport::none(planned.bytes);
        return Ok((planned, fitting));
    }
    let tally = Tally::new(watcher);
    let whole = Search::new(graph, planner, &tally, None)?;
    let whole_bytes = whole.bytes();
    let search = whole.at_full_speed();
    let found = match budget {
        Budget::FullSpeed | Budget::Whole => { search }.first,
        Budget::Bytes(bytes) => strategy::within(&Searches::new(search), bytes),
        Budget::Min => strategy::min(&Searches::new(search)),
    };
    tally.tell(true);
    let Candidate { planned, rewrites, .. } = Rc::into_inner(found).expect("the searches have ended");
    let fitting =
        FitReport { whole_bytes, rewrites, plans: tally.plans.get(), failed_plans: tally.failures.get() };
    match budget {
        Budget::Bytes(bytes) if planned.bytes > bytes => Err(report::over_budget(bytes, &planned).into()),
        _ => Ok((planned, fitting)),
    }
}

/// Some sizes that [`fit`] can reach and what each would cost, from [`Budget::FullSpeed`] to [`Budget::Min`].
pub fn trade_offs<P: Planner>(
    graph: Graph,
    planner: &P,
    watcher: &ProgressCallback,
) -> Result<Vec<TradeOff>, P::Error> {
    let tally = Tally::new(watcher);
    let points =
        strategy::trade_offs(&Searches::new(Search::new(graph, planner, &tally, None)?.at_full_speed()));
    tally.tell(true);
    Ok(points)
}
