//! What runs batches and updates weights, on the host or on simulated IPUs.

use std::ops::Range;

use ir_core::TensorType;
use kernels::Pages;
use runtime::Runner;
use transforms::Rates;

use super::buckets::Buckets;
use super::ranks::{Share, Traffic};
use crate::{Compiled, Error, Instance};

#[derive(Debug)]
pub(super) struct TrainingEngine {
    pub(super) compiled: Compiled,
    /// What runs a batch.
    pub(super) instance: Instance<'static>,
    pub(super) update: Update,
    /// The programs that score batches, in the same memory.
    pub(super) validators: Vec<Compiled>,
    /// The one that the instance runs now, if it is not `compiled`.
    pub(super) selected: Option<usize>,
    pub(super) share: Share,
    /// With several ranks.
    pub(super) exchange: Option<(Buckets, Traffic)>,

    pub(super) learned: Vec<Parameter>,
    pub(super) classes: Option<usize>,
    pub(super) arena_bytes: usize,
    pub(super) weight_bytes: usize,
}

/// Where a trained tensor lies in the engine's [memory](TrainingEngine::memory).
#[derive(Debug)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) ty: TensorType,
    /// Its value, and then each of its moments.
    pub(super) kept: Vec<Range<usize>>,
    /// The sum of its gradients. Empty unless those of several batches or ranks are added up.
    pub(super) sum: Range<usize>,
}

/// What changes the weights.
#[derive(Debug)]
pub(super) enum Update {
    /// The run of a batch, which takes the rates as inputs of these names.
    Within { rates: Vec<String> },
    /// A plan of its own over the same memory, once the batches' gradients have been added up.
    Apart { runner: Box<Runner>, rates: Vec<Range<usize>> },
    /// The end of the IPUs' program. The host keeps a copy of what is learned, to save it from.
    Tiles { copy: Pages, is_on_tiles: bool },
}

impl TrainingEngine {
    pub(super) fn optimizer_bytes(&self) -> usize {
        let ranges = self.learned.iter().flat_map(|learned| learned.kept[1..].iter().chain([&learned.sum]));
        ranges.map(Range::len).sum()
    }

    /// Where what is learned lies.
    pub(super) fn memory(&self) -> &[u8] {
        if let Update::Tiles { copy, .. } = &self.update { copy } else { self.instance.arena() }
    }

    pub(super) fn memory_mut(&mut self) -> &mut [u8] {
        let Update::Tiles { copy, is_on_tiles } = &mut self.update else { return self.instance.parts().0 };
        *is_on_tiles = false;
        copy
    }

    /// Makes the instance run a validator, or else training.
    pub(super) fn select(&mut self, validator: Option<usize>) -> Result<(), Error> {
        if self.selected != validator {
            self.instance.switch_to(validator.map_or(&self.compiled, |number| &self.validators[number]))?;
            self.selected = validator;
        }
        Ok(())
    }

    /// Leaves nothing in the sums, even if the last step was given up.
    pub(super) fn begin_step(&mut self) -> Result<(), Error> {
        self.select(None)?;

        match (&mut self.update, self.instance.parts()) {
            (Update::Tiles { copy, is_on_tiles }, (.., Some(simulator))) => {
                if !std::mem::take(is_on_tiles) {
                    for (tensor, learned) in self.learned.iter().enumerate() {
                        for (part, bytes) in learned.kept.iter().chain([&learned.sum]).enumerate() {
                            simulator.upload(tensor, part, &copy[bytes.clone()])?;
                        }
                    }
                }
            }
            (_, (memory, ..)) => self.learned.iter().for_each(|learned| memory[learned.sum.clone()].fill(0)),
        }
        Ok(())
    }

    /// Runs the batch that has been set, and gives its loss.
    pub(super) fn run_batch(
        &mut self,
        rates: Rates,
        is_last: bool,
        after_step: &mut dyn FnMut(usize),
    ) -> Result<f32, Error> {
        if let Update::Within { rates: names } = &self.update {
            names
                .iter()
                .zip(rates.iter().copied())
                .try_for_each(|(name, rate)| self.instance.set_input(name, &[rate]))?;
        }
        let (mut exchange, mut exchanged) = (self.exchange.as_mut().filter(|_| is_last), Ok(()));
        self.instance.run_with_callback(|step, memory| {
            if let (Some((buckets, _)), Ok(())) = (&mut exchange, &exchanged) {
                exchanged = buckets.after_step(step, memory);
            }
            after_step(step);
        })?;
        exchanged?;

        // A pipeline gives one for each micro-batch.
        let losses = self.instance.output::<f32>("loss")?;
        Ok(losses.iter().sum::<f32>() / losses.len() as f32)
    }

    pub(super) fn end_step(&mut self, rates: Rates) -> Result<(), Error> {
        match (&mut self.update, self.instance.parts()) {
            (Update::Apart { runner, rates: places }, (memory, pool, _)) => {
                self.exchange.iter_mut().try_for_each(|(buckets, _)| buckets.finish(memory))?;

                for (bytes, rate) in places.iter().zip(rates.iter().copied()) {
                    memory[bytes.clone()].copy_from_slice(&rate.to_ne_bytes());
                }
                runner.run(memory, pool)?;
            }
            (Update::Tiles { copy, is_on_tiles }, (.., Some(simulator))) => {
                simulator.update(rates)?;
                for (tensor, learned) in self.learned.iter().enumerate() {
                    for (part, bytes) in learned.kept.iter().enumerate() {
                        simulator.download(tensor, part, &mut copy[bytes.clone()])?;
                    }
                }
                *is_on_tiles = true;
            }
            _ => {}
        }
        Ok(())
    }
}
