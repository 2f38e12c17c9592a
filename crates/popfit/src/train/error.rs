//! Why training was refused.

use std::path::PathBuf;

/// Why training, or saving its results, was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// The settings contradict each other or the model.
    #[error("{0}")]
    BadSettings(String),
    /// The loss does not suit the model's first output, or the labels.
    #[error("{0}")]
    BadLoss(String),
    /// The classes may lie along more than one axis, so [`class_axis`](crate::Training::class_axis) must say which.
    #[error("{0}")]
    UnknownClassAxis(String),
    /// A label is no class of the model's.
    #[error("the label {label} is not a class number from 0 to {}", classes - 1)]
    #[non_exhaustive]
    BadLabel {
        /// The label.
        label: i64,
        /// How many classes there are.
        classes: usize,
    },
    /// A batch's loss is infinite or NaN.
    #[error("the loss is {loss} at step {step}; lower the learning rate, or look for NaN in the data")]
    #[non_exhaustive]
    LossNotFinite {
        /// The step, counted from 1.
        step: u64,
        /// The loss.
        loss: f32,
    },
    /// A weight or one of its moments is infinite or NaN, so nothing was saved.
    #[error("{name:?} is not finite after step {step}; lower the learning rate, or look for NaN in the data")]
    #[non_exhaustive]
    WeightNotFinite {
        /// How many steps there have been.
        step: u64,
        /// The weight's name.
        name: String,
    },
    /// An earlier step failed halfway.
    #[error("a failed step has corrupted the weights; restore a checkpoint")]
    Corrupted,
    /// A file is no checkpoint of this training.
    #[error("cannot resume from {}: {why}", path.display())]
    #[non_exhaustive]
    BadCheckpoint {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        why: String,
    },
    /// The weights are still finite, but have run away, so they are not to replace a checkpoint.
    #[error("training has diverged ({why}); lower the learning rate")]
    #[non_exhaustive]
    Diverged {
        /// What shows it.
        why: String,
    },
    /// The data set does not suit the model, or cannot be read.
    #[error("{0}")]
    BadData(String),
    /// The model has a fixed batch size, which does not divide the one that was asked for.
    #[error("the model takes batches of {model}, so the batch size must be a multiple of that, not {wanted}")]
    #[non_exhaustive]
    BadBatchSize {
        /// The model's.
        model: usize,
        /// The one that was asked for.
        wanted: usize,
    },
    /// Another trainer holds the checkpoint's lock.
    #[error("{} is in use by another trainer", .0.display())]
    CheckpointInUse(PathBuf),
    /// The checkpoint has more steps than the run is to have in all.
    #[error("the checkpoint is at step {saved}, which is past {last}")]
    #[non_exhaustive]
    PastLastStep {
        /// The checkpoint's steps.
        saved: u64,
        /// The run's.
        last: u64,
    },
    /// The ranks cannot reach each other.
    #[error(transparent)]
    Mpi(#[from] mpi::Error),
    /// Not all ranks were given the same of these.
    #[error("the ranks differ in {0}; give them all the same")]
    RanksDisagree(String),
    /// The caller asked a run to stop. Any checkpoint holds this step.
    #[error("interrupted after step {0}")]
    Interrupted(u64),
}
