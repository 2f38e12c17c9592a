//! Buffer assignment: where each tensor is stored, and in what order the ops run.
//!
//! Ops keep their logical shapes, and a layout is a side table. So a channels-last convolution needs no
//! transposes around it, and no op needs a second form for it.
//!
//! `plan` runs the passes: `views` gives each tensor a layout, `in_place` lets ops reuse their inputs' buffers,
//! `states` puts each state's new value in place, the scheduler orders the ops, and `allocations` finds the live
//! ranges. `sparse` and `early_parts` then look for tensors that are better copied than aliased, and `plan` retries.

mod allocations;
mod assignment;
mod cached_target;
mod early_parts;
mod edit;
mod in_place;
mod location;
mod pads;
mod plan;
mod reasons;
mod sparse;
mod states;
mod views;

use std::fmt;

use ir_core::{OpId, TensorId};
use ops::Graph;
use topocons::TopoCons;

pub use allocations::{Allocation, LiveSegment};
pub use location::TensorLocation;
pub use states::State;

use crate::{Error, Layouts};
use allocations::Allocations;
use assignment::BufferAssignment;
use reasons::Reasons;

/// Less than 1/N of a buffer is neither viewed nor updated in place, since that would keep the whole buffer live.
const SMALLEST_SHARE: usize = 4;

/// What [`Storage::plan`] must honour besides the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorageOptions {
    /// Orders that the ops must keep. Make them after the passes that replace ops: one on an op that has left
    /// the graph is an error.
    pub constraints: TopoCons,
    /// Outputs that end up in an input's memory.
    pub states: Vec<State>,
    /// How hard the scheduler tries. By default, for some milliseconds at most.
    pub scheduler: topocons::Options,
}

impl Default for StorageOptions {
    fn default() -> Self {
        Self { constraints: TopoCons::new(), states: Vec::new(), scheduler: topocons::Options::quick() }
    }
}

/// A graph with a location for each tensor but its weights, and an order in which that is safe.
#[derive(Clone, Debug)]
pub struct Storage {
    assignment: BufferAssignment,
    reasons: Reasons,
    order: Vec<OpId>,
    allocations: Allocations,
    constraints: TopoCons,
    /// The views, the in-place ops and the copies.
    counts: [usize; 3],
}

impl Storage {
    /// Where a tensor is stored. `None` for a weight.
    pub fn location(&self, tensor: TensorId) -> Option<&TensorLocation> {
        self.assignment.get(tensor)
    }

    /// The layouts that the target agreed to run an op with.
    pub fn layouts(&self, graph: &Graph, op: OpId) -> Result<Layouts, Error> {
        graph.node(op)?;
        Ok(self.assignment.layouts(graph, op))
    }

    /// Every op, views too, in the order to run them.
    pub fn order(&self) -> &[OpId] {
        &self.order
    }

    /// The ops that do work, which is all but the views, in that order.
    pub fn steps(&self) -> &[OpId] {
        &self.allocations.steps
    }

    /// The buffers and the scratch, each with its live range.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations.list
    }

    /// The bytes that are live at each [program point](LiveSegment).
    pub fn live_bytes(&self) -> &[usize] {
        &self.allocations.live_bytes
    }

    /// The constraints that were given, and those that make the in-place ops safe. Any order must keep them.
    pub fn constraints(&self) -> &TopoCons {
        &self.constraints
    }

    /// The most bytes that are needed at once.
    pub fn peak_bytes(&self) -> usize {
        self.allocations.live_bytes.peak().1
    }

    /// Why an op's result begins a buffer of its own, for people. `None` if it does not.
    pub fn why_unshared(&self, graph: &Graph, tensor: TensorId) -> Option<String> {
        self.reasons.explain(graph, tensor, self.location(tensor)?)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([views, in_place, copies], constraints) = (self.counts, self.constraints.iter().count());
        write!(f, "{views} views, {in_place} in place, {copies} copies, {constraints} constraints, ")?;
        write!(f, "a peak of {} bytes", self.peak_bytes())
    }
}
