//! How a model is to be trained.

use ir_core::{Shape, TensorId};
use mpi::World;
use onnx_io::Bindings;
use ops::Graph;
use transforms::{Lora, Loss, Objective, Optimizer};

/// How a model is to be trained. Its batch size, budget and threads are [`Options`](crate::Options), as for a run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    pub(super) objective: Objective,
    pub(super) optimizer: Optimizer,
    pub(super) frozen: Vec<String>,
    pub(super) unfrozen: Vec<String>,
    pub(super) lora: Option<Lora>,
    pub(super) world: Option<&'static World>,
    /// A program that scores batches is compiled for each.
    pub(super) validated: Vec<BatchShapes>,
    /// The inputs that are the same in every batch, and so have no examples.
    pub(super) fixed_inputs: Vec<String>,
}

/// The shapes of a batch's inputs and of its labels. `None` stands for those of training.
pub(super) type BatchShapes = Option<(Bindings, Option<Shape>)>;

impl Training {
    /// Trains every weight, with one batch for each step.
    pub fn new(loss: Loss, optimizer: Optimizer) -> Self {
        let (frozen, unfrozen, lora, world, validated, fixed_inputs) = Default::default();
        Self {
            objective: Objective::new(loss),
            optimizer,
            frozen,
            unfrozen,
            lora,
            world,
            validated,
            fixed_inputs,
        }
    }

    /// Trains only an update of this rank for each weight matrix that is not frozen. It is scaled by `alpha / rank`.
    pub fn lora(self, rank: usize, alpha: f64) -> Self {
        Self { lora: Some(Lora::new(rank, alpha)), ..self }
    }

    /// Also compiles the model in inference mode, for [`Trainer::evaluate`](crate::Trainer::evaluate).
    pub fn validating(self) -> Self {
        Self { validated: vec![None], ..self }
    }

    /// Shares each step among the ranks of an MPI job. The options still describe the whole batch, and each rank sets
    /// [its own examples](crate::Batch::examples) of it.
    pub fn data_parallel(self, world: &'static World) -> Self {
        Self { world: Some(world), ..self }
    }

    /// This rank's number, and how many there are.
    pub(super) fn place(&self) -> [usize; 2] {
        self.world.map_or([0, 1], |world| [world.rank(), world.ranks()])
    }

    /// The inputs of a graph that have examples along their first axes, and how many those are. Any labels say so.
    pub(super) fn batch_of(&self, graph: &Graph, inputs: &[TensorId]) -> (Vec<TensorId>, usize) {
        let len = |&input: &TensorId| {
            graph[input]
                .shape()
                .first()
                .copied()
                .filter(|_| self.fixed_inputs.iter().all(|own| own != graph[input].name()))
        };
        let examples = if self.objective.loss.has_labels() {
            inputs.last().and_then(len)
        } else {
            inputs.iter().find_map(len)
        };
        (
            inputs.iter().filter(|input| examples.is_some() && len(input) == examples).copied().collect(),
            examples.unwrap_or(1),
        )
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
