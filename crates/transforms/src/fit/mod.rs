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

mod batch;
mod block;
mod chain;
mod emit;
mod estimate;
mod ladder;
mod menu;
mod recompute;
mod report;
mod search;
mod sketch;
mod strategy;
mod terms;
mod watcher;

use ir_core::TensorId;
use ops::{Graph, Op, Signature};
use rustc_hash::FxHashSet;

pub use report::{Fitting, Move, MoveKind, TradeOff};
pub use watcher::{Progress, Watcher};

use crate::{Error, Reservation, Storage, StorageOptions};
use search::Search;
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
    /// The [buffers](crate::Home::buffer) that lie elsewhere, and do not count towards that size.
    pub lent: Vec<TensorId>,
    /// Whatever else the back end has made.
    pub details: T,
}

impl<T> Planned<T> {
    /// A plan of so many bytes, with nothing lent.
    pub fn new(graph: Graph, storage: Storage, bytes: usize, details: T) -> Self {
        Self { graph, storage, bytes, lent: Vec::new(), details }
    }

    fn own_reservations(&self) -> impl Iterator<Item = &Reservation> {
        let lent: FxHashSet<_> = self.lent.iter().copied().collect();
        self.storage
            .reservations()
            .iter()
            .filter(move |own| own.buffer.is_none_or(|buffer| !lent.contains(&buffer)))
    }

    fn live_bytes(&self) -> Vec<usize> {
        Reservation::live_bytes(self.own_reservations(), self.storage.steps().len())
    }

    fn peak_bytes(&self) -> usize {
        self.live_bytes().into_iter().max().unwrap_or(0)
    }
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

/// Plans a graph within a budget, running chains of its ops a piece at a time and making tensors twice where
/// that is needed.
///
/// The values stay the same, but for the rounding of sums that are made in parts. The search is bounded, and
/// gives the same result every time. The watcher is told how it goes.
///
/// # Errors
/// [`Error::OverBudget`] if no plan was found that is small enough.
pub fn fit<P: Planner>(
    mut graph: Graph,
    planner: &P,
    budget: Budget,
    watcher: &Watcher,
) -> Result<(Planned<P::Details>, Fitting), P::Error> {
    if budget == Budget::Whole {
        graph.prune();
        let planned = planner.plan(graph)?;
        let fitting = Fitting::none(planned.bytes);
        return Ok((planned, fitting));
    }
    let tally = Tally::new(watcher);
    let search = Search::at_full_speed(graph, planner, &tally)?;
    let search = match budget {
        Budget::FullSpeed | Budget::Whole => search,
        Budget::Bytes(bytes) => strategy::within(search, bytes),
        Budget::Min => strategy::least(search),
    };
    let (planned, fitting) = search.finish();
    match budget {
        Budget::Bytes(bytes) if planned.bytes > bytes => Err(report::over_budget(bytes, &planned).into()),
        _ => Ok((planned, fitting)),
    }
}

/// Some sizes that [`fit`] can reach and what each would cost, from [`Budget::FullSpeed`] to [`Budget::Min`].
pub fn trade_offs<P: Planner>(
    graph: Graph,
    planner: &P,
    watcher: &Watcher,
) -> Result<Vec<TradeOff>, P::Error> {
    let tally = Tally::new(watcher);
    Ok(strategy::trade_offs(Search::at_full_speed(graph, planner, &tally)?))
}
