//! Scoring a whole data set.

use ir_core::Data;
use transforms::BatchShare;

use super::dataset::Dataset;
use super::loader::Loader;
use crate::train::config::Training;
use crate::train::error::TrainError;
use crate::train::ranks;
use crate::train::trainer::Trainer;
use crate::train::validation::Score;
use crate::{Error, Options};

/// Data that is not trained on, and the sizes of its batches.
pub(super) struct Validation {
    loader: Loader,
    batch: usize,
}

impl Validation {
    /// Has a trainer compiled for it, and gives the size of its batches. A short last one is filled up, and only its own examples
    /// count. A loss of the model's own cannot be taken apart so, and gets a second program instead.
    pub(super) fn prepare(
        data: &Dataset,
        options: &Options,
        training: &mut Training,
        (batch, is_fixed): (usize, bool),
    ) -> Result<usize, Error> {
        let (loss, examples) = (training.objective.loss, data.examples());
        // Such a loss may also compare the examples of a batch, so each rank takes whole ones.
        let sharers = if loss.has_labels() { training.place()[1] } else { 1 };
        let batch = if is_fixed { batch } else { (batch / sharers).clamp(1, examples.max(1)) };
        let rest = Some(examples % batch).filter(|&rest| rest > 0 && !loss.has_labels());
        if rest.is_some() && is_fixed {
            let why = format!(
                "the model gives the loss of {batch} examples, so the validation data must have a multiple of that, not {examples}"
            );
            return Err(TrainError::BadData(why).into());
        }
        let shapes = |size| {
            data.shapes(options.clone(), loss, size).map(|(options, labels)| Some((options.bindings, labels)))
        };
        training.validated = [batch].into_iter().chain(rest).map(shapes).collect::<Result<_, _>>()?;
        Ok(batch)
    }

    pub(super) fn new(
        trainer: &Trainer,
        data: Dataset,
        fixed: &[(String, Data)],
        batch: usize,
    ) -> Result<Self, Error> {
        Ok(Self { loader: Loader::new(trainer, data, fixed, None).map_err(Self::blame)?, batch })
    }

    /// Says which of the two data sets an error is about.
    pub(super) fn blame(error: Error) -> Error {
        error.with_context("the validation data: ", "")
    }

    /// Each rank takes its share of the batches.
    pub(super) fn score(&mut self, trainer: &mut Trainer) -> Result<Score, Error> {
        let (examples, [rank, ranks], mut total) =
            (self.loader.examples(), trainer.training.place(), Score::default());
        for first in
            BatchShare::part(examples.div_ceil(self.batch), ranks, rank).map(|number| number * self.batch)
        {
            let count = self.batch.min(examples - first);
            let validator = if count < self.batch { trainer.validation_ports.len() - 1 } else { 0 };
            total += trainer.evaluate_by(validator, count, |batch| self.loader.fill(batch, first as u64))?;
        }
        ranks::total(trainer.training.world, &mut total.totals)?;
        if total.totals[1] == 0.0 {
            return Err(TrainError::BadData("all its labels are ignored".into()).into());
        }
        total.has_classes =
            trainer.training.world.map_or(Ok(total.has_classes), |world| world.any(total.has_classes))?;
        Ok(total)
    }
}
