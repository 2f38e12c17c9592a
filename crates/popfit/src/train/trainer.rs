//! A model in training.

use std::time::Duration;

use ir_core::{DType, Data, TensorType};
use mapping::MappedFiles;
use transforms::{Loss, Rates};

use super::batch::Batch;
use super::batch::Port;
use super::config::Training;
use super::divergence::{History, largest_magnitude, sampled_mean_square};
use super::engine::{Parameter, TrainingEngine};
use super::error::TrainError;
use super::selection::TensorStatus;
use super::statistics::Statistics;
use crate::compiled::Engine;
use crate::error::find;
use crate::model::Source;
use crate::slot::Slot;
use crate::{Error, Explanation, Instance};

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
    pub(super) ports: Vec<Port>,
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
        self.step_by(learning_rate, &mut fill, &mut Instance::run)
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
        let mut times = Vec::new();
        let mut run = |instance: &mut Instance<'static>| instance.profile().map(|latest| times = latest);
        Ok((self.step_by(learning_rate, &mut fill, &mut run)?, times))
    }

    fn step_by<E: From<Error>>(
        &mut self,
        learning_rate: f64,
        fill: &mut dyn FnMut(&mut Batch<'_>) -> Result<(), E>,
        run: &mut dyn FnMut(&mut Instance<'static>) -> Result<(), Error>,
    ) -> Result<f32, E> {
        let (rates, batches) = (self.begin(learning_rate)?, self.training.objective.batches);
        let mut total = 0.0;
        for number in 0..batches {
            self.engine.instance.unset_inputs();
            self.engine.instance.skip_to_run(self.steps * batches as u64 + number as u64);
            let mut batch = Batch { instance: &mut self.engine.instance, ports: &self.ports };
            fill(&mut batch)?;
            self.check_batch()?;
            self.observe_batch(number == 0);
            // Until it has come out well.
            self.is_corrupted = true;
            let loss = self.engine.run_batch(rates, run)?;
            if !loss.is_finite() {
                return Err(Error::from(TrainError::LossNotFinite { step: self.steps + 1, loss }).into());
            }
            self.statistics.update(&self.engine.instance)?;
            (total, self.is_corrupted) = (total + f64::from(loss), false);
        }
        self.engine.end_step(rates).inspect_err(|_| self.is_corrupted = true)?;
        self.statistics.end_step();
        let examples = self.labels().ty.shape.first().map_or(1, |&len| len as u64);
        self.history.add(total / batches as f64, examples * batches as u64);
        self.steps += 1;
        self.examples += examples * batches as u64;
        Ok((total / batches as f64) as f32)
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

    pub(super) fn labels(&self) -> &Slot {
        &self.ports[self.ports.len() - 1].slot
    }

    fn check_batch(&self) -> Result<(), Error> {
        let instance = &self.engine.instance;
        if let Some(port) = self.ports.iter().find(|port| !instance.has_input(&port.slot.name)) {
            return Err(Error::InputNotSet(port.name.clone()));
        }
        let Some(classes) = self.classes() else { return Ok(()) };
        let labels = instance.arena()[self.labels().bytes.clone()].as_chunks().0.iter();
        let is_bad = |&label: &i64| label != Loss::IGNORED && !(0..classes as i64).contains(&label);
        let bad = labels.copied().map(i64::from_ne_bytes).find(is_bad);
        bad.map_or(Ok(()), |label| Err(TrainError::BadLabel { label, classes }.into()))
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
        let labels = self.labels();
        let chance_loss = match self.classes() {
            Some(classes) => (classes as f64).ln(),
            None => sampled_mean_square(labels.ty.dtype, &self.engine.instance.arena()[labels.bytes.clone()]),
        };
        self.history.begin_batch(chance_loss);
        if is_first_of_step {
            self.history.begin_step(|| largest_weight(&self.engine));
        }
    }

    fn check_uncorrupted(&self) -> Result<(), Error> {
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

    /// The name and type of each input of a batch. The last is the [labels](Batch::LABELS).
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.ports.iter().map(|port| (&*port.name, &port.slot.ty))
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

pub(super) fn is_finite(dtype: DType, bytes: &[u8]) -> bool {
    // With no early way out, the loop is vectorised.
    fn all<const SIZE: usize>(bytes: &[u8], test: impl Fn([u8; SIZE]) -> bool) -> bool {
        bytes.as_chunks().0.iter().fold(true, |all, &element| all & test(element))
    }
    match dtype {
        DType::F16 => all(bytes, |element| ir_core::f16::from_ne_bytes(element).is_finite()),
        DType::BF16 => all(bytes, |element| ir_core::bf16::from_ne_bytes(element).is_finite()),
        DType::F64 => all(bytes, |element| f64::from_ne_bytes(element).is_finite()),
        _ => all(bytes, |element| f32::from_ne_bytes(element).is_finite()),
    }
}
