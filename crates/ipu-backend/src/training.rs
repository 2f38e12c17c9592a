//! Programs that train.
//!
//! Each micro-batch goes forward through the stages and back over the same IPUs, and adds its gradients to sums
//! on the tiles. The [`Update`](crate::Update) runs once they all have, so every micro-batch sees the same weights.

use std::collections::BTreeSet;

use ir_core::Output;
use ops::Graph;
use transforms::{LossGraph, Objective, Optimizer, TrainingGraph};

/// What a program is to learn, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingConfig {
    /// The loss of one run, with all its micro-batches.
    pub objective: Objective,
    /// What updates the weights.
    pub optimizer: Optimizer,
    /// The names of the parameters that are trained.
    pub parameters: BTreeSet<String>,
}

impl TrainingConfig {
    /// Trains the parameters of these names.
    pub fn new(objective: Objective, optimizer: Optimizer, parameters: BTreeSet<String>) -> Self {
        Self { objective, optimizer, parameters }
    }
}

/// The graphs that lowering makes an [`Update`](crate::Update) from.
pub(crate) struct TrainingGraphs {
    pub(crate) backward: LossGraph,
    pub(crate) update: TrainingGraph,
}

impl TrainingGraphs {
    /// The outputs of the backward graph that go to the host. The gradients stay on the tiles.
    pub(crate) fn returned<'g>(&self, graph: &'g Graph) -> impl Iterator<Item = &'g Output> + use<'g> {
        graph.outputs()[..1].iter().chain(&graph.outputs()[1 + self.backward.trained().len()..])
    }
}
