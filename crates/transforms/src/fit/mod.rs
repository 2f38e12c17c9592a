//! Rewriting a graph until its plan fits a budget.
//!
//! Planning is too slow to try every rewrite. So rewrites are judged on a [`Sketch`] of the first plan, the
//! cheapest set of them that should fit is planned for real, and what that shows corrects the estimates.

mod block;
mod chain;
mod emit;
mod estimate;
mod menu;
mod report;
mod search;
mod sketch;

use ops::{Graph, Op, Signature};

pub use report::{Fitting, Move, MoveKind};

use crate::{Error, Storage, StorageOptions};
use search::Search;
use sketch::Sketch;

/// How much memory a plan may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Budget {
    /// As little as can be had at full speed.
    #[default]
    FullSpeed,
    /// At most so many bytes, as quickly as possible.
    Bytes(usize),
    /// As little as can be had in about twice the time.
    Min,
}

/// A back end's plan for a graph.
#[derive(Debug)]
pub struct Planned<T> {
    /// The graph as it runs.
    pub graph: Graph,
    /// Its buffers and its order.
    pub storage: Storage,
    /// The size that a budget limits.
    pub bytes: usize,
    /// Whatever else the back end has made.
    pub details: T,
}

/// A back end's idea of time.
pub trait Clock {
    /// About how long an op takes as a step of its own. Only the ratios between answers matter.
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64;
}

/// A back end, as [`fit`] sees it.
pub trait Planner: Clock {
    /// What its plans hold besides their storage.
    type Details;
    /// Why it could not plan.
    type Error: From<Error>;

    /// Plans a graph by editing it. A step must keep the id and the priority of the last op that it does.
    fn plan(&self, graph: Graph) -> Result<Planned<Self::Details>, Self::Error>;

    /// The states and constraints that it plans with. Their ops are left whole.
    fn storage_options(&self) -> &StorageOptions;
}

/// Plans a graph within a budget, running chains of its ops a piece at a time where that is needed.
///
/// The values stay the same, but for the rounding of sums that are made in parts. The search is bounded, and
/// gives the same result every time.
///
/// # Errors
/// [`Error::OverBudget`] if no plan was found that is small enough.
pub fn fit<P: Planner>(
    mut graph: Graph,
    planner: &P,
    budget: Budget,
) -> Result<(Planned<P::Details>, Fitting), P::Error> {
    graph.prune();
    let whole = planner.plan(graph.clone())?;
    let sketch = Sketch::new(graph, &whole, planner.storage_options());
    let mut search = Search::new(planner, whole, &sketch);
    search.at_full_speed(&sketch)?;
    match budget {
        Budget::FullSpeed => {}
        Budget::Bytes(bytes) => search.within(&sketch, bytes)?,
        Budget::Min => search.least(&sketch)?,
    }
    let (planned, fitting) = search.finish();
    match budget {
        Budget::Bytes(bytes) if planned.bytes > bytes => Err(report::over_budget(bytes, &planned).into()),
        _ => Ok((planned, fitting)),
    }
}
