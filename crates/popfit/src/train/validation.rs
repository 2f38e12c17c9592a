//! Scoring batches with the weights as they are.

use transforms::TrainingGraph;

use super::batch::Batch;
use super::error::TrainError;
use super::trainer::Trainer;
use crate::{Error, Loss};

/// How a model does on some examples. The scores of batches add up to that of them all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The sum of the labels' losses, how many labels count, and how many of those are predicted rightly.
    pub(super) totals: [f64; 3],
    pub(super) has_classes: bool,
}

impl Score {
    /// The mean over all labels that count. A loss of the model's own is taken for the mean over its batch.
    pub fn loss(&self) -> f64 {
        self.totals[0] / self.totals[1].max(1.0)
    }

    /// The share of those labels that are predicted rightly, if the loss is a cross-entropy.
    pub fn accuracy(&self) -> Option<f64> {
        self.has_classes.then(|| self.totals[2] / self.totals[1].max(1.0))
    }
}

impl std::ops::AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.totals.iter_mut().zip(other.totals).for_each(|(total, more)| *total += more);
        self.has_classes = self.has_classes || other.has_classes;
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "loss {:.4}", self.loss())?;
        self.accuracy().map_or(Ok(()), |accuracy| write!(f, ", accuracy {:.1}%", 100.0 * accuracy))
    }
}

impl Trainer {
    /// Has `fill` set a whole batch, and scores its first so many examples in inference mode. It changes no weight.
    ///
    /// # Errors
    /// Unless it was compiled for [that](crate::Training::validating). A loss of the model's own needs all examples of the batch.
    pub fn evaluate<E: From<Error>>(
        &mut self,
        examples: usize,
        fill: impl FnOnce(&mut Batch<'_>) -> Result<(), E>,
    ) -> Result<Score, E> {
        self.evaluate_by(0, examples, fill)
    }

    pub(super) fn evaluate_by<E: From<Error>>(
        &mut self,
        validator: usize,
        examples: usize,
        fill: impl FnOnce(&mut Batch<'_>) -> Result<(), E>,
    ) -> Result<Score, E> {
        let refuse = |why: String| Err(Error::from(TrainError::BadSettings(why)).into());
        let Some(ports) = self.validation_ports.get(validator) else {
            return refuse("the trainer was not compiled for validating".into());
        };
        let varying = ports.iter().filter(|port| !self.training.fixed_inputs.contains(&port.name));
        let mut lens = varying.filter_map(|port| port.slot.ty.shape.first().copied());
        let size = if self.loss().has_labels() { lens.next_back() } else { lens.next() }.unwrap_or(1);
        if examples > size || (examples < size && !self.loss().has_labels()) {
            return refuse(format!("it scores batches of {size}, not {examples}"));
        }
        self.check_uncorrupted()?;
        self.engine.select(Some(validator))?;
        self.engine.instance.unset_inputs();
        self.engine.instance.skip_to_run(0);
        let mut batch = Batch { instance: &mut self.engine.instance, ports, examples: 0..size as u64 };
        fill(&mut batch)?;
        batch.check(self.engine.classes)?;
        Ok(self.score(validator, examples)?)
    }

    fn score(&mut self, validator: usize, examples: usize) -> Result<Score, Error> {
        let (loss, instance) = (self.loss(), &mut self.engine.instance);
        for (statistic, bytes) in self.statistics.values() {
            for slot in self.engine.validators[validator]
                .0
                .inputs
                .iter()
                .filter(|slot| statistic.source.updates.iter().any(|own| own.output == slot.name))
            {
                instance.set_input_bytes(&slot.name, slot.ty.dtype, &slot.ty.shape, bytes)?;
            }
        }
        // It writes no state, so they stay whole even if it fails.
        instance.run().inspect_err(|_| instance.keep_states())?;
        let mut score = Score {
            totals: [0.0; 3],
            has_classes: matches!(loss, Loss::CrossEntropy | Loss::BinaryCrossEntropy),
        };
        let factor = if loss.has_labels() { 1.0 } else { examples as f64 };
        for (total, name) in
            score.totals.iter_mut().zip(&TrainingGraph::SCORES[..2 + usize::from(score.has_classes)])
        {
            *total = factor
                * instance.output::<f32>(name)?.iter().take(examples).copied().map(f64::from).sum::<f64>();
        }
        Ok(score)
    }
}
