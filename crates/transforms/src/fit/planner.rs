//! What fitting needs from a back end: plans, and a cost model.

use std::any::Any;

use ir_core::{OpId, TensorId};
use ops::{Graph, Op, Signature};
use rustc_hash::FxHashSet;
use topocons::LiveBytes;

use crate::{Allocation, Error, Storage, StorageOptions};

/// A back end's estimate of run time.
pub trait CostModel {
    /// About how long an op takes as a step of its own. Only the ratios between answers matter.
    ///
    /// The answer must depend only on the arguments, since it is cached.
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64;
}

/// A back end, as [`fit`](crate::fit()) sees it.
pub trait Planner: CostModel {
    /// What its plans hold besides their storage.
    type Details: 'static;
    /// Why it could not plan.
    type Error: From<Error>;

    /// Plans a graph by editing it. A step must keep the id and the priority of the last op that it does.
    fn plan(&self, graph: Graph) -> Result<Planned<Self::Details>, Self::Error>;

    /// The states and constraints that it plans with. Their ops are left whole.
    fn storage_options(&self) -> &StorageOptions;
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
    pub weights: Vec<ResidentWeight>,
    /// The [buffers](crate::TensorLocation::buffer) that are stored elsewhere, and do not count towards that size.
    pub external: Vec<TensorId>,
    /// Whatever else the back end has made.
    pub details: T,
}

/// A plan of any back end. The search works on these, so that its code is compiled only once.
pub(super) type AnyPlan = Planned<Box<dyn Any>>;

/// A weight in one of the forms that a plan stores it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResidentWeight {
    /// Its [`Weight::root`](crate::Weight::root).
    pub root: TensorId,
    /// The first step that reads it.
    pub step: OpId,
    /// Its size in that form.
    pub bytes: usize,
}

impl ResidentWeight {
    /// So many bytes, made from `root` for `step`.
    pub fn new(root: TensorId, step: OpId, bytes: usize) -> Self {
        Self { root, step, bytes }
    }
}

impl<T> Planned<T> {
    /// A plan of so many bytes, with no weights and no external buffers.
    pub fn new(graph: Graph, storage: Storage, bytes: usize, details: T) -> Self {
        Self { graph, storage, bytes, weights: Vec::new(), external: Vec::new(), details }
    }

    pub(super) fn map_details<U>(self, map: impl FnOnce(T) -> U) -> Planned<U> {
        let Self { graph, storage, bytes, weights, external, details } = self;
        Planned { graph, storage, bytes, weights, external, details: map(details) }
    }
}

impl AnyPlan {
    pub(super) fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|held| held.bytes).fold(0, usize::saturating_add)
    }

    /// The allocations that count towards its size.
    pub(super) fn own_allocations(&self) -> impl Iterator<Item = &Allocation> {
        let external: FxHashSet<_> = self.external.iter().copied().collect();
        let allocations = self.storage.allocations().iter();
        allocations.filter(move |own| own.buffer.is_none_or(|buffer| !external.contains(&buffer)))
    }

    pub(super) fn live_bytes(&self) -> LiveBytes {
        Allocation::live_bytes(self.own_allocations(), self.storage.steps().len())
    }
}
