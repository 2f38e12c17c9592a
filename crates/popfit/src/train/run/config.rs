//! What a run is given, and what it gives back.

use std::path::PathBuf;

use ir_core::Data;

use super::schedule::Schedule;
use crate::train::validation::Score;
use crate::{Error, Model, Profile, atomic_file};

/// How a [`TrainingRun`](crate::TrainingRun) goes through its data, and what it writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunConfig {
    /// The file for the trained model.
    pub out: PathBuf,
    /// The examples in a batch. By default it is the model's own batch size, or else 32. If the model's is fixed, a
    /// multiple of it is accumulated.
    pub batch: Option<usize>,
    /// The steps in all, with those of the checkpoint. By default it runs to the end of the first epoch.
    pub steps: Option<u64>,
    /// The seed for taking the examples in another order in each epoch. By default they are taken in order.
    pub shuffle: Option<u64>,
    /// The learning rate after the warm-up.
    pub learning_rate: f64,
    /// The steps over which the rate rises evenly.
    pub warm_up: u64,
    /// What the rate does from then on.
    pub schedule: Schedule,
    /// The run resumes from this file if it exists, and saves to it every minute, when it is stopped and at the end.
    pub checkpoint: Option<PathBuf>,
    /// Saves after every so many steps instead of every minute.
    pub checkpoint_every: Option<u64>,
    /// With LoRA, the factors are also written to this file.
    pub adapters: Option<PathBuf>,
    /// Whether to time each kernel.
    pub profile: bool,
    /// Inputs that are the same in every batch, and so are not in the data set.
    pub fixed_inputs: Vec<(String, Data)>,
}

impl RunConfig {
    /// One epoch in order, at a constant rate, with no checkpoint.
    pub fn new(out: impl Into<PathBuf>, learning_rate: f64) -> Self {
        Self {
            out: out.into(),
            batch: None,
            steps: None,
            shuffle: None,
            learning_rate,
            warm_up: 0,
            schedule: Schedule::default(),
            checkpoint: None,
            checkpoint_every: None,
            adapters: None,
            profile: false,
            fixed_inputs: Vec::new(),
        }
    }

    /// The files that the run writes for this model.
    pub fn destinations(&self, model: &Model) -> Vec<PathBuf> {
        let weights = atomic_file::external_data(&self.out).ok().filter(|_| !model.data_files().is_empty());
        [self.out.clone()]
            .into_iter()
            .chain(self.checkpoint.clone())
            .chain(self.adapters.clone())
            .chain(weights)
            .collect()
    }
}

/// What a run tells its caller as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A step is done, and had this loss.
    Step(f32),
    /// The validation data has been scored.
    Validated(Score),
    /// Training seems to diverge, so no checkpoint is saved until it recovers.
    CheckpointsPaused(Error),
}

/// What the steps of a run came to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunRecord {
    /// How many steps the checkpoint had.
    pub resumed_steps: u64,
    /// The loss of each step since then.
    pub losses: Vec<f32>,
    /// The time of each of those steps.
    pub seconds: Vec<f64>,
    /// The score on any validation data after each epoch and at the end, with the steps up to then.
    pub validation: Vec<(u64, Score)>,
    /// Each kernel's time, if that was asked for.
    pub profile: Option<Profile>,
}
