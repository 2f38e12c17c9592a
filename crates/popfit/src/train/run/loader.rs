//! From a data set to batches.

use ir_core::{DType, Data};
use ops::Scalar;
use transforms::Loss;

use super::dataset::{Column, Dataset, bad_data};
use crate::Error;
use crate::inputs::survives;
use crate::train::batch::Batch;
use crate::train::trainer::Trainer;

/// Says which example is taken at each position, epoch after epoch.
struct Sampler {
    count: usize,
    seed: Option<u64>,
    /// The current epoch, and its order if that is shuffled.
    epoch: Option<u64>,
    shuffled: Vec<usize>,
}

impl Sampler {
    /// It depends on the position alone, so that a resumed run takes the same examples.
    fn example(&mut self, position: u64) -> usize {
        let (epoch, index) = (position / self.count as u64, (position % self.count as u64) as usize);
        let Some(seed) = self.seed else { return index };
        if self.epoch.replace(epoch) != Some(epoch) {
            self.shuffled.clear();
            self.shuffled.extend(0..self.count);
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ epoch)
                .shuffle(&mut self.shuffled);
        }
        self.shuffled[index]
    }
}

/// A column, with a batch of it as it is stored and, if that differs, as the model takes it.
struct ColumnBuffer {
    column: Column,
    dtype: DType,
    stored: Vec<u8>,
    converted: Vec<u8>,
}

pub(super) struct Loader {
    buffers: Vec<ColumnBuffer>,
    /// The inputs that are the same in every batch.
    fixed: Vec<(String, Data)>,
    sampler: Sampler,
}

impl Loader {
    /// Refuses any label that the loss, or any number that an input, cannot take.
    pub(super) fn new(
        trainer: &Trainer,
        data: Dataset,
        fixed: &[(String, Data)],
        shuffle: Option<u64>,
    ) -> Result<Self, Error> {
        let (sampler, mut buffers) = (
            Sampler { count: data.examples(), seed: shuffle, epoch: None, shuffled: Vec::new() },
            Vec::new(),
        );
        for column in data.columns {
            let Some((_, ty)) = trainer.inputs().find(|(name, _)| *name == column.name) else { continue };
            check(&column, ty.dtype, trainer)?;
            buffers.push(ColumnBuffer { column, dtype: ty.dtype, stored: Vec::new(), converted: Vec::new() });
        }
        // The others were compiled in.
        let fixed =
            fixed.iter().filter(|(name, _)| trainer.inputs().any(|(own, _)| own == name)).cloned().collect();
        Ok(Self { buffers, fixed, sampler })
    }

    /// How many there are in an epoch.
    pub(super) fn examples(&self) -> usize {
        self.sampler.count
    }

    /// Sets the examples that a batch asks for, from so many further on.
    pub(super) fn fill(&mut self, batch: &mut Batch<'_>, skipped: u64) -> Result<(), Error> {
        let (start, rows, mut row) = (batch.examples().start + skipped, batch.examples().count(), 0);
        for ColumnBuffer { column, dtype, stored, converted } in &mut self.buffers {
            stored.resize(rows * column.example_bytes(), 0);
            converted.resize(
                if column.ty.dtype == *dtype {
                    0
                } else {
                    stored.len() / column.ty.dtype.size() * dtype.size()
                },
                0,
            );
        }
        while row < rows {
            // Examples that follow each other are read together.
            let (first, mut count) = (self.sampler.example(start + row as u64), 1);
            while row + count < rows && self.sampler.example(start + (row + count) as u64) == first + count {
                count += 1;
            }
            for ColumnBuffer { column, stored, .. } in &mut self.buffers {
                column.read(
                    first,
                    &mut stored[row * column.example_bytes()..][..count * column.example_bytes()],
                )?;
            }
            row += count;
        }
        self.buffers.iter().try_for_each(|buffer| buffer.column.check_unchanged())?;
        self.fill_again(batch)
    }

    /// Sets the batch that was read last.
    pub(super) fn fill_again(&mut self, batch: &mut Batch<'_>) -> Result<(), Error> {
        for ColumnBuffer { column, dtype, stored, converted } in &mut self.buffers {
            Scalar::fill(*dtype, converted, Scalar::in_bytes(column.ty.dtype, stored));
            batch
                .set_input_bytes(&column.name, if column.ty.dtype == *dtype { stored } else { converted })?;
        }
        self.fixed.iter().try_for_each(|(name, value)| batch.set_input_bytes(name, value.bytes()))
    }
}

fn check(column: &Column, to: DType, trainer: &Trainer) -> Result<(), Error> {
    let from = column.ty.dtype;
    let as_taken = |element: Scalar| {
        let mut bytes = [0; 8];
        Scalar::fill(to, &mut bytes, [element]);
        Scalar::in_bytes(to, &bytes).next().unwrap_or(element)
    };
    match (column.name == Batch::LABELS && trainer.loss().has_labels(), trainer.classes()) {
        (true, Some(classes)) => column.check(|label| {
            let number = label.to_f64();
            let is_class = number.fract() == 0.0 && (0.0..classes as f64).contains(&number);
            (!is_class && number != Loss::IGNORED as f64)
                .then(|| format!("but the model's classes are 0 to {}", classes - 1))
        }),
        (true, None) if trainer.loss() == Loss::BinaryCrossEntropy => column.check(|label| {
            (!(0.0..=1.0).contains(&label.to_f64()))
                .then(|| "but binary cross-entropy takes labels from 0 to 1".into())
        }),
        (true, None) => column.check(|label| {
            (!as_taken(label).to_f64().is_finite()).then(|| format!("which is no finite {to}"))
        }),
        (false, _) if from == to => Ok(()),
        (false, _) => {
            // Pixels that are still bytes have usually not been scaled either.
            if from.is_float() != to.is_float() {
                return Err(bad_data(format!(
                    "the array {:?} holds {from}, but the model takes {to}",
                    column.name
                )));
            }
            column.check(|element| {
                (!survives(element, as_taken(element))).then(|| format!("which does not fit {to}"))
            })
        }
    }
}
