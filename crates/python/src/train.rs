//! Training, a step at a time.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use popfit::{Data, Error, Input, Loss, Optimizer, ParameterRole, Training};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Given};
use crate::detached::{detached, exclusively, interruptible};
use crate::error::Result;
use crate::model::{Model, Plan, Ranged, ranged};
use crate::options::Fields;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Settings {
    /// Its name on the command line.
    loss: String,
    label_shape: Vec<usize>,
    clip_norm: Option<f64>,
    /// The rank and the alpha.
    lora: Option<(usize, f64)>,
    validating: bool,
    class_axis: Option<usize>,
    /// For AdamW. Without them it is SGD.
    betas: Option<[f64; 2]>,
    epsilon: f64,
    momentum: f64,
    weight_decay: Option<f64>,
    accumulate: usize,
    freeze: Vec<String>,
    unfreeze: Vec<String>,
}

impl Settings {
    fn training(self) -> Training {
        let optimizer = self
            .betas
            .map_or(Optimizer::sgd(self.momentum), |betas| Optimizer::adamw_with(betas, self.epsilon));
        let optimizer = self.weight_decay.into_iter().fold(optimizer, Optimizer::weight_decay);
        let optimizer = self.clip_norm.into_iter().fold(optimizer, Optimizer::clip_norm);
        let loss = [Loss::CrossEntropy, Loss::BinaryCrossEntropy, Loss::Output]
            .into_iter()
            .find(|loss| loss.to_string() == self.loss);
        let training = Training::new(loss.unwrap_or(Loss::MeanSquaredError), optimizer);
        let training =
            self.lora.into_iter().fold(training, |training, (rank, alpha)| training.lora(rank, alpha));
        let training = if self.validating { training.validating() } else { training };
        let training = self
            .class_axis
            .into_iter()
            .fold(training.accumulate(self.accumulate).label_shape(self.label_shape), Training::class_axis);
        self.unfreeze
            .into_iter()
            .fold(self.freeze.into_iter().fold(training, Training::freeze), Training::unfreeze)
    }
}

fn check_types(trainer: &popfit::Trainer, batch: &[Input<'_>]) -> Result<()> {
    for Input { name, dtype, shape, .. } in batch {
        if let Some((_, ty)) =
            trainer.inputs().find(|(own, ty)| own == name && (ty.dtype, &ty.shape[..]) != (*dtype, shape))
        {
            return Err(
                Error::BadValue(format!("{name:?} is {ty} in each batch, not {dtype}{shape:?}")).into()
            );
        }
    }
    Ok(())
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Trainer(Mutex<popfit::Trainer>);

#[pymethods]
impl Trainer {
    #[new]
    fn new(py: Python<'_>, model: &Model, options: Fields<'_>, settings: Settings) -> Result<Self> {
        let (model, options, training) = (Arc::clone(&model.0), options.options()?, settings.training());
        Ok(Self(
            detached(py, || interruptible(options, move |options| model.trainer(&options, &training)))?
                .into(),
        ))
    }

    /// Takes as many batches as are accumulated.
    fn step(&self, py: Python<'_>, batches: Vec<Bound<'_, PyDict>>, learning_rate: f64) -> Result<f32> {
        let given = batches.iter().map(Given::all).collect::<Result<Vec<_>>>()?;
        let batches: Vec<Vec<Input<'_>>> =
            given.iter().map(|batch| batch.iter().map(Given::input).collect()).collect();
        exclusively(py, &self.0, |trainer| {
            batches.iter().try_for_each(|batch| check_types(trainer, batch))?;
            let mut batches = batches.iter();
            Ok(trainer.step(learning_rate, |batch| {
                batches
                    .next()
                    .into_iter()
                    .flatten()
                    .try_for_each(|input| batch.set_input_bytes(input.name, input.bytes))
            })?)
        })
    }

    /// The loss of a batch, and any accuracy.
    fn evaluate(
        &self,
        py: Python<'_>,
        batch: &Bound<'_, PyDict>,
        examples: usize,
    ) -> Result<(f64, Option<f64>)> {
        let given = Given::all(batch)?;
        let inputs: Vec<_> = given.iter().map(Given::input).collect();
        exclusively(py, &self.0, |trainer| {
            check_types(trainer, &inputs)?;
            let score = trainer.evaluate(examples, |batch| {
                inputs.iter().try_for_each(|input| batch.set_input_bytes(input.name, input.bytes))
            })?;
            Ok((score.loss(), score.accuracy()))
        })
    }

    fn inputs(&self, py: Python<'_>) -> Result<Vec<Ranged>> {
        exclusively(py, &self.0, |trainer| Ok(trainer.inputs().map(ranged).collect()))
    }

    /// The steps that it has taken, and their examples.
    fn progress(&self, py: Python<'_>) -> Result<(u64, u64)> {
        exclusively(py, &self.0, |trainer| Ok((trainer.steps(), trainer.examples())))
    }

    fn trained(&self, py: Python<'_>) -> Result<Vec<String>> {
        exclusively(py, &self.0, |trainer| {
            Ok(trainer
                .tensors()
                .iter()
                .filter(|own| own.role == ParameterRole::Trained)
                .map(|own| own.name.clone())
                .collect())
        })
    }

    fn weight<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyAny>> {
        let value: Data = exclusively(py, &self.0, |trainer| Ok(trainer.weight(name)?))?;
        arrays::filled(py, value.ty().dtype, &value.ty().shape, |bytes| {
            bytes.copy_from_slice(value.bytes());
            Ok(())
        })
    }

    fn plan(&self, py: Python<'_>) -> Result<Plan> {
        exclusively(py, &self.0, |trainer| Ok(Plan(trainer.explain(), Vec::new())))
    }

    fn save_model(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        exclusively(py, &self.0, |trainer| Ok(trainer.save_model(path)?))
    }

    fn save_adapters(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        exclusively(py, &self.0, |trainer| Ok(trainer.save_adapters(path)?))
    }

    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        exclusively(py, &self.0, |trainer| Ok(trainer.save_checkpoint(path)?))
    }

    fn restore_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        exclusively(py, &self.0, |trainer| Ok(trainer.restore_checkpoint(path)?))
    }
}
