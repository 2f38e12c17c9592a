//! A whole training run: batches from a data set, a learning-rate schedule, checkpoints, and the trained model.

mod checkpointer;
mod config;
mod dataset;
mod loader;
#[cfg(feature = "npz")]
mod npz_dataset;
mod schedule;
mod validation;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use checkpointer::Checkpointer;
pub use config::{Event, RunConfig, RunRecord};
pub use dataset::Dataset;
use loader::Loader;
pub use schedule::Schedule;
use validation::Validation;

use super::batch::Batch;
use super::config::Training;
use super::error::TrainError;
use super::trainer::Trainer;
use super::{checkpoint, ranks};
use crate::atomic_file::check_destinations;
use crate::{Error, Model, Options, Profile};

const DEFAULT_BATCH: usize = 32;
/// What a [`RunRecord`] takes for each step, with a report of it as text.
const RECORD_BYTES: usize = 48;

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
    validation: Option<Validation>,
    checkpointer: Option<Checkpointer>,
    last_step: u64,
    config: RunConfig,
}

impl TrainingRun {
    /// Compiles the model for the data's shapes, checks every label, and resumes from any checkpoint.
    ///
    /// A file that could not be written at the end is refused now, so that no training is lost to a mistyped folder. Of several
    /// ranks, only the first reads the checkpoint and writes files.
    pub fn new(
        model: &Model,
        options: &Options,
        training: &Training,
        data: Dataset,
        config: RunConfig,
    ) -> Result<Self, Error> {
        Self::with_validation(model, options, training, (data, None), config)
    }

    /// The same, with any second data set, which is scored after each epoch and at the end.
    pub fn with_validation(
        model: &Model,
        options: &Options,
        training: &Training,
        (data, unseen): (Dataset, Option<Dataset>),
        config: RunConfig,
    ) -> Result<Self, Error> {
        check_ranks_agree(model, options, training, [Some(&data), unseen.as_ref()], &config)?;
        if config.adapters.is_some() && training.lora.is_none() {
            return Err(TrainError::BadSettings("only LoRA has adapters to save".into()).into());
        }
        let is_first = training.place()[0] == 0;
        let destinations = if is_first { config.destinations(model) } else { Vec::new() };
        check_destinations(&destinations.iter().map(PathBuf::as_path).collect::<Vec<_>>(), &model.files())?;
        let lock = |path| Checkpointer::lock(path, config.checkpoint_every);
        let mut checkpointer = config.checkpoint.as_deref().filter(|_| is_first).map(lock).transpose()?;

        let (batch, is_fixed, parts) = batch_size(model, options, &data, config.batch)?;
        let batches = parts.saturating_mul(training.objective.batches);
        let (mut options, mut training) = (options.clone(), training.clone().accumulate(batches));
        training.fixed_inputs = config.fixed_inputs.iter().map(|(name, _)| name.clone()).collect();
        let prepare = |unseen| Validation::prepare(unseen, &options, &mut training, (batch, is_fixed));
        let validation_batch = unseen.as_ref().map(prepare).transpose().map_err(Validation::blame)?;
        if options.counts_process {
            let steps = config
                .steps
                .map_or(data.examples().div_ceil(batch.saturating_mul(batches).max(1)), |steps| {
                    steps as usize
                });
            options = options
                .reserve(data.memory_bytes(batch, config.shuffle.is_some()))
                .reserve(unseen.as_ref().map_or(0, |unseen| unseen.memory_bytes(batch, false)))
                .reserve(steps.saturating_mul(RECORD_BYTES));
        }
        (options, training.objective.label_shape) = data.shapes(options, training.objective.loss, batch)?;
        let mut trainer = model.trainer(&options, &training)?;
        if is_first {
            trainer.check_model_path(&config.out)?;
        }
        checkpointer.iter_mut().try_for_each(|checkpointer| checkpointer.resume(&mut trainer))?;
        trainer.copy_first_rank()?;

        let loader = Loader::new(&trainer, data, &config.fixed_inputs, config.shuffle)?;
        let validation = unseen
            .zip(validation_batch)
            .map(|(unseen, batch)| Validation::new(&trainer, unseen, &config.fixed_inputs, batch))
            .transpose()?;
        let left = (loader.examples() as u64).saturating_sub(trainer.examples());
        let last_step =
            config.steps.unwrap_or(trainer.steps() + left.div_ceil(batch.saturating_mul(batches) as u64));
        if trainer.steps() > last_step {
            return Err(TrainError::PastLastStep { saved: trainer.steps(), last: last_step }.into());
        }
        Ok(Self { trainer, loader, validation, checkpointer, last_step, config })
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
        let profile = self.config.profile.then(|| Profile::new(self.trainer.summary().clone()));
        mapping::trim_heap();
        let (mut record, mut must_stop) =
            (RunRecord { resumed_steps: self.trainer.steps(), profile, ..RunRecord::default() }, false);
        let mut tell = |event| on_event(event).is_break();
        // Only a run finds a value that the model refuses, and it must not cost an epoch's training.
        if record.resumed_steps < self.last_step {
            self.validate(&mut RunRecord::default())?;
        }
        for step in record.resumed_steps..self.last_step {
            let (epoch, is_last) = (self.epochs(), step + 1 == self.last_step);
            must_stop |= tell(Event::Step(self.step(&mut record)?));
            if self.epochs() > epoch && !is_last && self.validate(&mut record)? {
                must_stop |= tell(Event::Validated(record.validation[record.validation.len() - 1].1));
            }
            must_stop = self.any_rank(must_stop)?;
            let outcome = match &mut self.checkpointer {
                Some(checkpointer) => {
                    let had_draft = checkpointer.has_draft();
                    must_stop |= checkpointer
                        .review(&self.trainer)?
                        .is_some_and(|reason| tell(Event::CheckpointsPaused(reason)));
                    if is_last {
                        Ok(())
                    } else {
                        checkpointer.between_steps(&self.trainer, must_stop, had_draft)
                    }
                }
                None if must_stop && !is_last && self.config.checkpoint.is_none() => {
                    Err(TrainError::Interrupted(step + 1).into())
                }
                None => Ok(()),
            };
            // The first rank may want one more step before it saves, so the others wait to be told.
            let is_interrupted = matches!(outcome, Err(Error::Train(TrainError::Interrupted(_))));
            if self.any_rank(is_interrupted)? {
                return Err(TrainError::Interrupted(step + 1).into());
            }
            outcome?;
        }
        if self.validate(&mut record)? {
            tell(Event::Validated(record.validation[record.validation.len() - 1].1));
        }
        // Reports and files then have the arena's share of any limit.
        self.trainer.engine.instance.release_scratch();
        record.profile = record.profile.map(|profile| profile.described_by(self.trainer.explain()));
        Ok(record)
    }

    fn epochs(&self) -> u64 {
        self.trainer.examples() / self.loader.examples() as u64
    }

    fn any_rank(&self, answer: bool) -> Result<bool, Error> {
        Ok(self.trainer.training.world.map_or(Ok(answer), |world| world.any(answer))?)
    }

    fn step(&mut self, record: &mut RunRecord) -> Result<f32, Error> {
        let Self { trainer, loader, config, last_step, .. } = self;
        let (step, fill, start) =
            (trainer.steps(), |batch: &mut Batch<'_>| loader.fill(batch, 0), Instant::now());
        let rate = config.learning_rate * config.schedule.share(step, config.warm_up, *last_step);
        let loss = match record.profile.as_mut().filter(|profile| profile.is_timed()) {
            Some(profile) => {
                trainer.profile(rate, fill).inspect(|(_, times)| profile.add(times)).map(|(loss, _)| loss)
            }
            None => trainer.step(rate, fill),
        };
        let loss = loss.map_err(|error| with_step(error, step + 1))?;
        record.seconds.push(start.elapsed().as_secs_f64());
        record.losses.push(loss);
        Ok(loss)
    }

    /// Says whether there is validation data.
    fn validate(&mut self, record: &mut RunRecord) -> Result<bool, Error> {
        let Some(validation) = &mut self.validation else { return Ok(false) };
        let score = validation.score(&mut self.trainer).map_err(Validation::blame)?;
        record.validation.push((self.trainer.steps(), score));
        Ok(true)
    }

    /// Writes the trained model, any adapters and the last checkpoint. The checkpoint is kept if the others fail, and they if it does.
    pub fn save(self) -> Result<(), Error> {
        let Self { mut trainer, mut loader, checkpointer, config, .. } = self;
        let (world, is_first) = (trainer.training.world, trainer.training.place()[0] == 0);
        let write = |trainer: &Trainer| {
            let adapters = config.adapters.iter().try_for_each(|path| trainer.save_adapters(path));
            trainer.save_model(&config.out).and(adapters)
        };
        // This step changes the optimiser's moments, so it comes after the files are written. Every rank takes part in it.
        let mut probe = |trainer: &mut Trainer, is_wanted: bool| match world
            .map_or(Ok(is_wanted), |world| world.any(is_wanted))?
        {
            true if trainer.steps() > 0 => trainer.step(0.0, |batch| loader.fill_again(batch)).map(drop),
            _ => Ok(()),
        };
        let Some(mut checkpointer) = checkpointer else {
            return if is_first { write(&trainer) } else { Ok(()) }.and_then(|()| probe(&mut trainer, false));
        };
        let (drafted, written) = (checkpointer.draft(&trainer), write(&trainer));
        let kept = drafted.and_then(|()| {
            mapping::trim_heap();

            let probed = probe(&mut trainer, checkpointer.has_draft());
            checkpointer.finish(&trainer, probed)
        });
        let not_kept = format!("{} was written, but not the last checkpoint: ", config.out.display());
        written
            .and(kept.map_err(|error| error.with_context(not_kept, "")))
            .map_err(|error| checkpointer.explain(error))
    }
}

/// Only what changes the results counts. Threads, budgets and the files' names may differ.
fn check_ranks_agree(
    model: &Model,
    options: &Options,
    training: &Training,
    data: [Option<&Dataset>; 2],
    config: &RunConfig,
) -> Result<(), Error> {
    let Some(world) = training.world else { return Ok(()) };
    let hashes = data
        .into_iter()
        .map(|data| data.map(Dataset::fingerprint).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    let RunConfig {
        batch, steps, shuffle, learning_rate, warm_up, schedule, checkpoint, fixed_inputs, ..
    } = config;
    let values = Vec::from_iter(fixed_inputs.iter().map(|(name, value)| (name, value.bytes())));
    let settings = (
        batch,
        steps,
        shuffle,
        learning_rate,
        warm_up,
        schedule,
        checkpoint.is_some(),
        values,
        options.seed.unwrap_or(0),
    );
    ranks::agree(
        world,
        &[
            ("their versions of popfit", env!("CARGO_PKG_VERSION")),
            (
                "their models",
                &model.source.files().read(|| Ok::<_, Error>(checkpoint::fingerprint(&model.source)))?,
            ),
            ("their data", &format!("{hashes:?}")),
            ("their options", &format!("{training:?} {:?} {settings:?}", options.bindings)),
        ],
    )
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

/// How many examples the model takes at once, whether that is fixed, and how many such parts make the batch that was asked for.
fn batch_size(
    model: &Model,
    options: &Options,
    data: &Dataset,
    wanted: Option<usize>,
) -> Result<(usize, bool, usize), Error> {
    let mut fed =
        model.inputs().iter().filter(|input| data.columns.iter().any(|column| column.name == input.name));
    let fixed = fed.find_map(|input| *options.known_dims(input)?.first()?);
    let wanted = wanted.or(fixed).unwrap_or(DEFAULT_BATCH.min(data.examples()));
    let batch = fixed.unwrap_or(wanted);
    if batch == 0 || !wanted.is_multiple_of(batch) {
        return Err(TrainError::BadBatchSize { model: batch, wanted }.into());
    }
    Ok((batch, fixed.is_some(), wanted / batch))
}
