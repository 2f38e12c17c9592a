//! A model in training.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ir_core::{Data, TensorType};
use mapping::MappedFiles;
use transforms::{Loss, Rates};

use super::adapters::Adapter;
use super::batch::{Batch, Port};
use super::config::Training;
use super::divergence::{History, is_finite, largest_magnitude, sampled_mean_square};
use super::engine::{Parameter, TrainingEngine};
use super::error::TrainError;
use super::ranks::{self, Traffic};
use super::selection::TensorStatus;
use super::statistics::Statistics;
use crate::compiled::Engine;
use crate::error::find;
use crate::model::Source;
use crate::{Error, Explanation};

/// A model in training, with its weights, its optimiser's moments, an arena and threads.
///
/// ```
/// use popfit::{Loss, Model, Optimizer, Options, Training};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// # let folder = tempfile::tempdir()?;
/// # let (stroke, path) = ([0.0, 0.0, 0.0, 16.0, 16.0, 0.0, 0.0, 0.0f32].repeat(8), folder.path().join("trained.onnx"));
/// let training = Training::new(Loss::CrossEntropy, Optimizer::adamw());
/// let model = Model::open("examples/digits/model.onnx")?;
/// let mut trainer = model.trainer(&Options::default().dim("batch", 1), &training)?;
/// for _ in 0..20 {
///     let loss = trainer.step(0.01, |batch| {
///         batch.set_input("pixels", &stroke)?;
///         batch.set_input("labels", &[7i64])
///     })?;
///     println!("{loss}");
/// }
/// trainer.save_model(&path)?;
/// # let mut trained = Model::open(&path)?.compile(&Options::default().dim("batch", 1))?.instance()?;
/// # trained.set_input("pixels", &stroke)?;
/// # trained.run()?;
/// # assert_eq!(trained.output::<i64>("digit")?, [7]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Trainer {
    pub(super) source: Source,
    pub(super) files: MappedFiles,
    /// The hash of the model as it was opened.
    pub(super) fingerprint: String,
    pub(super) training: Training,
    pub(super) tensors: Vec<TensorStatus>,
    pub(super) adapters: Vec<Adapter>,
    pub(super) has_dropout: bool,
    pub(super) ports: Vec<Port>,
    /// For each of the engine's validators.
    pub(super) validation_ports: Vec<Vec<Port>>,

    pub(super) engine: TrainingEngine,
    pub(super) statistics: Statistics,
    pub(super) steps: u64,
    pub(super) examples: u64,
    pub(super) is_corrupted: bool,
    pub(super) history: History,
}

impl Trainer {
    /// Has `fill` set a batch, or each of those that are [accumulated](Training::accumulate), and updates the weights.
    /// Gives the loss from before the update. On the host it allocates nothing.
    ///
    /// # Errors
    /// An error of `fill`'s, an input that is not set or a bad label changes nothing. But weights are updated in
    /// place, so after a loss that is not finite, or a value that an op refuses, they are [corrupted](TrainError::Corrupted).
    pub fn step<E: From<Error>>(
        &mut self,
        learning_rate: f64,
        mut fill: impl FnMut(&mut Batch<'_>) -> Result<(), E>,
    ) -> Result<f32, E> {
        self.step_by(learning_rate, &mut fill, &mut |_| {})
    }

    /// As [`step`](Self::step), and also gives the time of each of the [`Explanation`]'s steps in the last batch.
    pub fn profile<E: From<Error>>(
        &mut self,
        learning_rate: f64,
        mut fill: impl FnMut(&mut Batch<'_>) -> Result<(), E>,
    ) -> Result<(f32, Vec<Duration>), E> {
        if let Engine::Ipu(_) = self.engine.compiled.0.engine {
            return Err(Error::HostOnly("timing each step").into());
        }
        let (mut times, last) = (Vec::new(), Cell::new(Instant::now()));
        let mut timed_fill = |batch: &mut Batch<'_>| fill(batch).inspect(|()| last.set(Instant::now()));
        let mut after_step = |step: usize| {
            times.truncate(step);
            times.push(last.replace(Instant::now()).elapsed());
        };
        Ok((self.step_by(learning_rate, &mut timed_fill, &mut after_step)?, times))
    }

    fn step_by<E: From<Error>>(
        &mut self,
        learning_rate: f64,
        fill: &mut dyn FnMut(&mut Batch<'_>) -> Result<(), E>,
        after_step: &mut dyn FnMut(usize),
    ) -> Result<f32, E> {
        let (rates, batches) = (self.begin(learning_rate)?, self.training.objective.batches);
        let (share, mut total) = (self.engine.share.clone(), [0.0]);
        for number in share.batches.clone() {
            self.engine.instance.unset_inputs();
            self.engine.instance.skip_to_run(self.steps * batches as u64 + number as u64);
            let [start, end] = [share.examples.start, share.examples.end]
                .map(|own| self.examples + (number * share.batch + own) as u64);
            let mut batch =
                Batch { instance: &mut self.engine.instance, ports: &self.ports, examples: start..end };
            fill(&mut batch)?;
            batch.check(self.engine.classes)?;
            self.observe_batch(number == share.batches.start);
            // Until it has come out well.
            self.is_corrupted = true;
            let loss = self.engine.run_batch(rates, number + 1 == share.batches.end, after_step)?;
            if !loss.is_finite() {
                return Err(Error::from(TrainError::LossNotFinite { step: self.steps + 1, loss }).into());
            }
            self.statistics.update(&self.engine.instance)?;
            (total[0], self.is_corrupted) = (total[0] + f64::from(loss), false);
        }
        self.engine.end_step(rates).inspect_err(|_| self.is_corrupted = true)?;
        self.statistics.end_step();
        ranks::total(self.training.world.filter(|_| share.batches.len() < batches), &mut total)?;
        let (loss, examples) = (total[0] / batches as f64, (share.batch * batches) as u64);
        if self.loss() == Loss::Output {
            self.history.end_own_loss(loss);
        }
        self.history.add(loss, examples);
        (self.steps, self.examples) = (self.steps + 1, self.examples + examples);
        Ok(loss as f32)
    }

    fn begin(&mut self, learning_rate: f64) -> Result<Rates, Error> {
        self.check_uncorrupted()?;
        if !(0.0..f64::INFINITY).contains(&learning_rate) {
            let why = format!("the learning rate must be finite and at least 0, not {learning_rate}");
            return Err(TrainError::BadSettings(why).into());
        }
        // Even if no step reads them, there could be no model to save.
        self.files.check()?;
        self.engine.begin_step()?;
        self.statistics.begin_step();
        Ok(self.training.optimizer.rates(learning_rate, self.steps))
    }

    /// Refuses weights that are not finite, or that have run away since training began or was last restored.
    ///
    /// It goes by the size of the weights and by the losses. A step's loss is from before its update, so the next
    /// step tells more about the weights as they are now.
    pub fn check_divergence(&self) -> Result<(), Error> {
        self.check_sound()?;
        let symptom = self.history.symptom(largest_weight(&self.engine));
        symptom.map_or(Ok(()), |why| Err(TrainError::Diverged { why }.into()))
    }

    fn observe_batch(&mut self, is_first_of_step: bool) {
        let chance_loss = match (self.loss(), self.classes(), self.ports.last()) {
            (_, Some(classes), _) => (classes as f64).ln(),
            (Loss::BinaryCrossEntropy, ..) => std::f64::consts::LN_2,
            (Loss::MeanSquaredError, _, Some(Port { slot, .. })) => {
                sampled_mean_square(slot.ty.dtype, &self.engine.instance.arena()[slot.bytes.clone()])
            }
            _ => 0.0,
        };
        self.history.begin_batch(chance_loss);
        if is_first_of_step {
            self.history.begin_step(|| largest_weight(&self.engine));
        }
    }

    pub(super) fn check_uncorrupted(&self) -> Result<(), Error> {
        if self.is_corrupted { Err(TrainError::Corrupted.into()) } else { Ok(()) }
    }

    /// A finite loss can still have a gradient that is not, which only the next step would show.
    pub(super) fn check_sound(&self) -> Result<(), Error> {
        self.check_uncorrupted()?;
        let is_sound = |learned: &&Parameter| {
            learned.kept.iter().all(|bytes| is_finite(learned.ty.dtype, &self.engine.memory()[bytes.clone()]))
        };
        let weights = self.engine.learned.iter().filter(|learned| !is_sound(learned)).map(|bad| &bad.name);
        let statistics = self.statistics.values().filter(|(own, bytes)| !is_finite(own.ty.dtype, bytes));
        match weights.chain(statistics.map(|(bad, _)| &bad.source.name)).next() {
            Some(name) => Err(TrainError::WeightNotFinite { step: self.steps, name: name.clone() }.into()),
            None => Ok(()),
        }
    }

    /// The name and type of each input of a batch, or of a rank's share of it. Any [labels](Batch::LABELS) are the last.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.ports.iter().map(|port| (&*port.name, &port.slot.ty))
    }

    /// What it makes smaller.
    pub fn loss(&self) -> Loss {
        self.training.objective.loss
    }

    /// What its ranks exchange, if there are several.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.engine.exchange.as_ref().map(|(_, traffic)| traffic)
    }

    /// How many classes there are, if the labels are class numbers.
    pub fn classes(&self) -> Option<usize> {
        self.engine.classes
    }

    /// Every tensor of real numbers that the model has a value for, and whether it is trained.
    pub fn tensors(&self) -> &[TensorStatus] {
        &self.tensors
    }

    /// A copy of a trained tensor, or of a running statistic that training updates, as it is now. One of half precision is kept, and given, as `f32`.
    pub fn weight(&self, name: &str) -> Result<Data, Error> {
        self.check_uncorrupted()?;
        if let Some((own, bytes)) = self.statistics.values().find(|(own, _)| own.source.name == name) {
            return Ok(Data::build(own.ty.clone(), |copy| copy.copy_from_slice(bytes))?);
        }
        let learned = &self.engine.learned
            [find("trained tensor", name, self.engine.learned.iter().map(|own| &*own.name))?];
        let bytes = &self.engine.memory()[learned.kept[0].clone()];
        Ok(Data::build(learned.ty.clone(), |copy| copy.copy_from_slice(bytes))?)
    }

    /// How many steps it has taken, with those of a checkpoint that it was restored from.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// How many examples those steps took, counted along the labels' first axis: the position in the data.
    pub fn examples(&self) -> u64 {
        self.examples
    }

    /// The memory for a batch, its saved activations, gradients and scratch.
    pub fn arena_bytes(&self) -> usize {
        self.engine.arena_bytes
    }

    /// The memory that the weights take, trained or not.
    pub fn weight_bytes(&self) -> usize {
        self.engine.weight_bytes
    }

    /// The memory for the optimiser's moments, and for the sums of accumulated gradients.
    pub fn optimizer_bytes(&self) -> usize {
        self.engine.optimizer_bytes()
    }

    /// As [`Compiled::summary`](crate::Compiled::summary), for the program of a batch.
    pub fn summary(&self) -> &Explanation {
        self.engine.compiled.summary()
    }

    /// The steps that a batch takes, and where the arena goes.
    pub fn explain(&self) -> Explanation {
        let (arena_bytes, weight_bytes) = (self.arena_bytes(), self.weight_bytes());
        Explanation { arena_bytes, weight_bytes, ..self.engine.compiled.explain() }
    }
}

fn largest_weight(engine: &TrainingEngine) -> f64 {
    let largest =
        |learned: &Parameter| largest_magnitude(learned.ty.dtype, &engine.memory()[learned.kept[0].clone()]);
    engine.learned.iter().map(largest).fold(0.0, f64::max)
}
