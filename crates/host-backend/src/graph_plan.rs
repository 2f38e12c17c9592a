//! One graph after planning: its steps, and where its tensors lie. Each body of a branch or a loop has its own.

use std::sync::Arc;

use ir_core::OpId;
use ops::Graph;
use transforms::Storage;

use crate::arena::Arena;
use crate::lower::Lowered;

#[derive(Debug)]
pub(crate) struct GraphPlan {
    pub(crate) graph: Graph,
    pub(crate) storage: Storage,
    pub(crate) steps: Vec<PlannedStep>,
    pub(crate) arena: Arena,
}

#[derive(Debug)]
pub(crate) struct PlannedStep {
    pub(crate) op: OpId,
    pub(crate) lowered: Lowered,
    bodies: Option<Arc<[GraphPlan]>>,
}

impl PlannedStep {
    pub(crate) fn new(op: OpId, lowered: Lowered, bodies: Option<Arc<[GraphPlan]>>) -> Self {
        Self { op, lowered, bodies }
    }

    /// The two bodies of a branch, or the one of a loop. Their arenas lie in this step's scratch.
    pub(crate) fn bodies(&self) -> &[GraphPlan] {
        self.bodies.as_deref().unwrap_or_default()
    }
}

/// A graph with its steps, and then every body within them, in preorder. This numbers the blocks of a program.
pub(crate) fn blocks<'a>(graph: &'a Graph, steps: &'a [PlannedStep]) -> Vec<(&'a Graph, &'a [PlannedStep])> {
    let bodies = steps.iter().flat_map(PlannedStep::bodies).flat_map(|body| blocks(&body.graph, &body.steps));
    std::iter::once((graph, steps)).chain(bodies).collect()
}
