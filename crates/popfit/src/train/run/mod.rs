//! A whole training run: batches from a data set, a learning-rate schedule, checkpoints, and the trained model.

mod checkpointer;
mod dataset;
mod loader;
#[cfg(feature = "npz")]
mod npz_dataset;
mod schedule;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use checkpointer::Checkpointer;
pub use dataset::Dataset;
use ir_core::Data;
use loader::{Loader, Sampler};
pub use schedule::Schedule;

use super::batch::Batch;
use super::config::Training;
use super::error::TrainError;
use super::trainer::Trainer;
use crate::atomic_file::{self, check_destinations};
use crate::{Error, Model, Options, Profile};

const DEFAULT_BATCH: usize = 32;
/// What a [`RunRecord`] takes for each step, with a report of it as text.
const RECORD_BYTES: usize = 48;

/// How a [`TrainingRun`] goes through its data, and what it writes.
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
            profile: false,
            fixed_inputs: Vec::new(),
        }
    }

    /// The files that the run writes for this model.
    pub fn destinations(&self, model: &Model) -> Vec<PathBuf> {
        let weights = atomic_file::external_data(&self.out).ok().filter(|_| !model.data_files().is_empty());
        [self.out.clone()].into_iter().chain(self.checkpoint.clone()).chain(weights).collect()
    }
}

/// What a run tells its caller as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A step is done, and had this loss.
    Step(f32),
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
    /// Each kernel's time, if that was asked for.
    pub profile: Option<Profile>,
}

/// A [`Trainer`] with its data, its schedule and its checkpoints. This is what `popfit train` runs.
///
/// ```
/// use popfit::{Data, Dataset, Model, Optimizer, Options, RunConfig, Training, TrainingRun};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// # let folder = tempfile::tempdir()?;
/// # let (stroke, out) = ([0.0, 0.0, 0.0, 16.0, 16.0, 0.0, 0.0, 0.0f32].repeat(8), folder.path().join("trained.onnx"));
/// let model = Model::open("examples/digits/model.onnx")?;
/// let pixels = Data::new([2, 8, 8], stroke.repeat(2))?;
/// let data = Dataset::new([("pixels".into(), pixels), ("labels".into(), Data::vector(vec![7i64, 7]))])?;
/// let training = Training::new(data.default_loss(), Optimizer::adamw());
/// let mut config = RunConfig::new(&out, 0.01);
/// config.steps = Some(20);
///
/// let mut run = TrainingRun::new(&model, &Options::default(), &training, data, config)?;
/// let record = run.train(&mut |_| std::ops::ControlFlow::Continue(()))?;
/// assert!(record.losses[19] < record.losses[0] / 10.0);
/// run.save()?;
/// # assert!(out.is_file());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TrainingRun {
    trainer: Trainer,
    loader: Loader,
    checkpointer: Option<Checkpointer>,
    last_step: u64,
    config: RunConfig,
}

impl TrainingRun {
    /// Compiles the model for the data's shapes, checks every label, and resumes from any checkpoint.
    ///
    /// A file that could not be written at the end is refused now, so that no training is lost to a mistyped folder.
    pub fn new(
        model: &Model,
        options: &Options,
        training: &Training,
        data: Dataset,
        mut config: RunConfig,
    ) -> Result<Self, Error> {
        let destinations = config.destinations(model);
        check_destinations(&destinations.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &model.files())?;
        let lock = |path| Checkpointer::lock(path, config.checkpoint_every);
        let mut checkpointer = config.checkpoint.as_deref().map(lock).transpose()?;

        let (batch, parts) = batch_size(model, options, &data, config.batch)?;
        let batches = parts.saturating_mul(training.objective.batches);
        let (mut options, mut training) = (options.clone(), training.clone().accumulate(batches));
        if options.counts_process {
            let steps = config
                .steps
                .map_or(data.examples().div_ceil(batch.saturating_mul(batches).max(1)), |steps| {
                    steps as usize
                });
            options = options
                .reserve(data.memory_bytes(batch, config.shuffle.is_some()))
                .reserve(steps.saturating_mul(RECORD_BYTES));
        }
        for column in &data.columns {
            match &*column.name {
                Batch::LABELS => training = training.label_shape(column.shape_of(batch)),
                input => options = options.shape(input, column.shape_of(batch)),
            }
        }
        let mut trainer = model.trainer(&options, &training)?;
        trainer.check_model_path(&config.out)?;
        checkpointer.iter_mut().try_for_each(|checkpointer| checkpointer.resume(&mut trainer))?;

        let (examples, fixed) = (data.examples(), std::mem::take(&mut config.fixed_inputs));
        let loader =
            Loader::new(&trainer, data.columns, fixed, Sampler::new(examples, config.shuffle), batch)?;
        let unseen = (examples as u64).saturating_sub(trainer.examples());
        let last_step =
            config.steps.unwrap_or(trainer.steps() + unseen.div_ceil(batch.saturating_mul(batches) as u64));
        if trainer.steps() > last_step {
            return Err(TrainError::PastLastStep { saved: trainer.steps(), last: last_step }.into());
        }
        Ok(Self { trainer, loader, checkpointer, last_step, config })
    }

    /// The model in training.
    pub fn trainer(&self) -> &Trainer {
        &self.trainer
    }

    /// How many steps the trainer will have taken at the end.
    pub fn last_step(&self) -> u64 {
        self.last_step
    }

    /// Takes the remaining steps. If `on_event` breaks, it saves any checkpoint and stops with
    /// [`TrainError::Interrupted`].
    ///
    /// After any other error too, the checkpoint holds the last step that was sound.
    pub fn train(&mut self, on_event: &mut dyn FnMut(Event) -> ControlFlow<()>) -> Result<RunRecord, Error> {
        self.take_steps(on_event).map_err(|error| match &mut self.checkpointer {
            Some(checkpointer) => checkpointer.salvage(&self.trainer, error),
            None => error,
        })
    }

    fn take_steps(&mut self, on_event: &mut dyn FnMut(Event) -> ControlFlow<()>) -> Result<RunRecord, Error> {
        let Self { trainer, loader, checkpointer, last_step, config } = self;
        let profile = config.profile.then(|| Profile::new(trainer.explain()));
        let (mut record, mut must_stop) =
            (RunRecord { resumed_steps: trainer.steps(), profile, ..RunRecord::default() }, false);
        for step in record.resumed_steps..*last_step {
            let rate = config.learning_rate * config.schedule.share(step, config.warm_up, *last_step);
            let (fill, start) = (|batch: &mut Batch<'_>| loader.fill(batch), Instant::now());
            let loss = match record.profile.as_mut().filter(|profile| profile.is_timed()) {
                Some(profile) => {
                    trainer.profile(rate, fill).inspect(|(_, times)| profile.add(times)).map(|(loss, _)| loss)
                }
                None => trainer.step(rate, fill),
            };
            let loss = loss.map_err(|error| with_step(error, step + 1))?;
            record.seconds.push(start.elapsed().as_secs_f64());
            record.losses.push(loss);
            must_stop |= on_event(Event::Step(loss)).is_break();

            let is_last = step + 1 == *last_step;
            let Some(checkpointer) = checkpointer else {
                if must_stop && !is_last {
                    return Err(TrainError::Interrupted(step + 1).into());
                }
                continue;
            };
            let had_draft = checkpointer.has_draft();
            if let Some(reason) = checkpointer.review(trainer)? {
                must_stop |= on_event(Event::CheckpointsPaused(reason)).is_break();
            }
            if !is_last {
                checkpointer.between_steps(trainer, must_stop, had_draft)?;
            }
        }
        Ok(record)
    }

    /// Writes the trained model and the last checkpoint. Either is kept if the other fails.
    pub fn save(self) -> Result<(), Error> {
        let Self { mut trainer, mut loader, checkpointer, config, .. } = self;
        let Some(mut checkpointer) = checkpointer else { return trainer.save_model(&config.out) };
        let drafted = checkpointer.draft(&trainer);
        let written = trainer.save_model(&config.out);
        // This step changes the optimiser's moments, so it comes after both files are written.
        let probe = |trainer: &mut Trainer| match trainer.steps() {
            0 => Ok(()),
            _ => trainer.step(0.0, |batch| loader.fill_again(batch)).map(drop),
        };
        let kept = drafted.and_then(|()| checkpointer.finish(&mut trainer, probe));
        let not_kept = format!("{} was written, but not the last checkpoint: ", config.out.display());
        written
            .and(kept.map_err(|error| error.with_context(not_kept, "")))
            .map_err(|error| checkpointer.explain(error))
    }
}

impl std::fmt::Debug for TrainingRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TrainingRun")
            .field("last_step", &self.last_step)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

/// An op that refuses a value knows nothing of training steps.
fn with_step(error: Error, step: u64) -> Error {
    match error {
        Error::Train(_) | Error::Import(_) => error,
        _ => error.with_context(format!("step {step}: "), ""),
    }
}

/// How many examples the model takes at once, and how many such parts make the batch that was asked for.
fn batch_size(
    model: &Model,
    options: &Options,
    data: &Dataset,
    wanted: Option<usize>,
) -> Result<(usize, usize), Error> {
    let mut fed =
        model.inputs().iter().filter(|input| data.columns.iter().any(|column| column.name == input.name));
    let fixed = fed.find_map(|input| *options.known_dims(input)?.first()?);
    let wanted = wanted.or(fixed).unwrap_or(DEFAULT_BATCH.min(data.examples()));
    let batch = fixed.unwrap_or(wanted);
    if batch == 0 || !wanted.is_multiple_of(batch) {
        return Err(TrainError::BadBatchSize { model: batch, wanted }.into());
    }
    Ok((batch, wanted / batch))
}
