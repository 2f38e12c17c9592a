//! How a model is to be trained.

use ir_core::Shape;
use transforms::{Loss, Objective, Optimizer};

/// How a model is to be trained. Its batch size, budget and threads are [`Options`](crate::Options), as for a run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    pub(super) objective: Objective,
    pub(super) optimizer: Optimizer,
    pub(super) frozen: Vec<String>,
    pub(super) unfrozen: Vec<String>,
}

impl Training {
    /// Trains every weight, with one batch for each step.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        Self { objective: Objective::new(loss), optimizer, frozen: Vec::new(), unfrozen: Vec::new() }
    }

    /// Makes each step take so many batches, and update by the mean of their gradients. That needs the arena of one
    /// batch, and one more number for each weight.
    pub fn accumulate(mut self, batches: usize) -> Self {
        self.objective.batches = batches;
        self
    }

    /// Gives the shape of one batch's labels. By default it is the first output's, less axis 1 for cross-entropy.
    pub fn label_shape(mut self, shape: impl Into<Shape>) -> Self {
        self.objective.label_shape = Some(shape.into());
        self
    }

    /// Says which axis of the first output the classes lie along. That is needed if axis 1 is as long as the last.
    pub fn class_axis(mut self, axis: usize) -> Self {
        self.objective.class_axis = Some(axis);
        self
    }

    /// Leaves the weights whose names match a glob, such as `encoder.*`, as they are. Commas separate several.
    pub fn freeze(mut self, glob: impl Into<String>) -> Self {
        self.frozen.push(glob.into());
        self
    }

    /// Trains the weights that match, even if they are [frozen](Self::freeze). A whole name also trains a tensor
    /// that would be taken for a [constant](crate::ParameterRole::Constant).
    pub fn unfreeze(mut self, glob: impl Into<String>) -> Self {
        self.unfrozen.push(glob.into());
        self
    }
}
