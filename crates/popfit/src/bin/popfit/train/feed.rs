//! From a data set to batches.

use anyhow::{Result, ensure};
use ops::Scalar;
use popfit::{Batch, DType, Data, Loss, Trainer};

use super::column::Column;

/// The examples in the order that they are taken, round and round.
pub(super) struct Order {
    count: usize,
    seed: Option<u64>,
    /// The round in hand, and its order if that is shuffled.
    round: Option<u64>,
    shuffled: Vec<usize>,
}

impl Order {
    pub(super) fn new(count: usize, seed: Option<u64>) -> Self {
        Self { count, seed, round: None, shuffled: Vec::new() }
    }

    /// It depends on the position alone, so that a resumed run takes the same examples.
    fn example(&mut self, position: u64) -> usize {
        let (round, index) = (position / self.count as u64, (position % self.count as u64) as usize);
        let Some(seed) = self.seed else { return index };
        if self.round.replace(round) != Some(round) {
            self.shuffled.clear();
            self.shuffled.extend(0..self.count);
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ round)
                .shuffle(&mut self.shuffled);
        }
        self.shuffled[index]
    }
}

/// A column, with room for a batch of it as it is stored and, if that differs, as the model takes it.
struct Lane {
    column: Column,
    dtype: DType,
    stored: Vec<u8>,
    converted: Vec<u8>,
}

pub(super) struct Feed {
    lanes: Vec<Lane>,
    /// The inputs that are the same in every batch.
    fixed: Vec<(String, Data)>,
    order: Order,
    batch: usize,
    position: u64,
}

impl Feed {
    /// Refuses any label that the loss, or any number that an input, cannot take.
    pub(super) fn new(
        trainer: &Trainer,
        columns: Vec<Column>,
        mut fixed: Vec<(String, Data)>,
        order: Order,
        batch: usize,
    ) -> Result<Self> {
        let mut lanes = Vec::new();
        for column in columns {
            let Some((_, ty)) = trainer.inputs().find(|(name, _)| *name == column.name) else { continue };
            check(&column, ty.dtype, trainer.classes())?;
            let (stored, is_converted) =
                (vec![0; batch * column.example_bytes()], column.ty.dtype != ty.dtype);
            let converted = vec![0; if is_converted { ty.byte_len() } else { 0 }];
            lanes.push(Lane { column, dtype: ty.dtype, stored, converted });
        }
        // The others were compiled in.
        fixed.retain(|(name, _)| trainer.inputs().any(|(own, _)| own == name));
        Ok(Self { lanes, fixed, order, batch, position: trainer.examples() })
    }

    pub(super) fn fill(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut row = 0;
        while row < self.batch {
            // Examples that follow each other are read together.
            let (first, mut count) = (self.order.example(self.position + row as u64), 1);
            while row + count < self.batch
                && self.order.example(self.position + (row + count) as u64) == first + count
            {
                count += 1;
            }
            for Lane { column, stored, .. } in &mut self.lanes {
                column.read(
                    first,
                    &mut stored[row * column.example_bytes()..][..count * column.example_bytes()],
                )?;
            }
            row += count;
        }
        self.lanes.iter().try_for_each(|lane| lane.column.check_unchanged())?;
        self.position += self.batch as u64;
        self.fill_again(batch)
    }

    /// Sets the batch that was read last.
    pub(super) fn fill_again(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        for Lane { column, dtype, stored, converted } in &mut self.lanes {
            Scalar::fill(*dtype, converted, Scalar::in_bytes(column.ty.dtype, stored));
            batch
                .set_input_bytes(&column.name, if column.ty.dtype == *dtype { stored } else { converted })?;
        }
        Ok(self.fixed.iter().try_for_each(|(name, value)| batch.set_input_bytes(name, value.bytes()))?)
    }
}

fn check(column: &Column, to: DType, classes: Option<usize>) -> Result<()> {
    let from = column.ty.dtype;
    let as_taken = |element: Scalar| {
        let mut bytes = [0; 8];
        Scalar::fill(to, &mut bytes, [element]);
        Scalar::in_bytes(to, &bytes).next().unwrap_or(element)
    };
    match (column.name == Batch::LABELS, classes) {
        (true, Some(classes)) => column.check(|label| {
            let number = label.to_f64();
            let is_class = number.fract() == 0.0 && (0.0..classes as f64).contains(&number);
            (!is_class && number != Loss::IGNORED as f64)
                .then(|| format!("but the model's classes are 0 to {}", classes - 1))
        }),
        (true, None) => column.check(|label| {
            (!as_taken(label).to_f64().is_finite()).then(|| format!("which is no finite {to}"))
        }),
        (false, _) if from == to => Ok(()),
        (false, _) => {
            // Pixels that are still bytes have usually not been scaled either.
            ensure!(
                from.is_float() == to.is_float(),
                "the array {:?} holds {from}, but the model takes {to}",
                column.name
            );
            column.check(|element| {
                let taken = as_taken(element);
                let is_kept = if to.is_float() {
                    taken.to_f64().is_finite() == element.to_f64().is_finite()
                } else {
                    taken == element
                };
                (!is_kept).then(|| format!("which does not fit {to}"))
            })
        }
    }
}
