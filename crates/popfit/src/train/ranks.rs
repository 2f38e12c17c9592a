//! How a step is shared among the ranks of an MPI job.

use std::ops::Range;
use std::sync::Arc;

use ir_core::DType;
use mpi::{Combine, World};
use transforms::{BatchShare, LossGraph};
use xxhash_rust::xxh3::xxh3_128;

use super::config::Training;
use super::error::TrainError;
use crate::Error;

/// What the ranks exchange in a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How many ranks there are.
    pub ranks: usize,
    /// The size of the gradients, which are added up while the backward pass goes on.
    pub gradient_bytes: usize,
    /// How many other all-reduces a step waits for, such as those of a loss and of batch norms.
    pub exchanges: usize,
    /// Their size.
    pub exchange_bytes: usize,
    /// The nodes that need all the examples of a batch, and that every rank therefore runs whole.
    pub whole_nodes: Vec<String>,
}

impl Traffic {
    /// What each rank sends in a step, if the library reduces and then gathers, as in a ring.
    pub fn sent_bytes(&self) -> usize {
        2 * (self.gradient_bytes + self.exchange_bytes) * self.ranks.saturating_sub(1) / self.ranks.max(1)
    }
}

/// A rank's part of a step.
#[derive(Clone, Debug)]
pub(super) struct Share {
    /// The examples in a whole batch.
    pub(super) batch: usize,
    /// Its examples of each batch that it runs.
    pub(super) examples: Range<usize>,
    /// The accumulated batches that it runs.
    pub(super) batches: Range<usize>,
}

impl Share {
    /// Ranks share each batch. If that is too small, they take whole batches instead.
    pub(super) fn new(training: &Training, batch: usize) -> Result<Self, Error> {
        let ([rank, ranks], batches) = (training.place(), training.objective.batches);
        let part = |count| BatchShare::part(count, ranks, rank);
        let why = if batch >= ranks {
            return Ok(Self { batch, examples: part(batch), batches: 0..batches });
        } else if batches < ranks {
            format!(
                "a step has {batches} batches of {batch}, which is too few for {ranks} ranks; use a larger batch"
            )
        } else if !training.objective.reported.is_empty() {
            format!(
                "a model with batch norms needs a batch of at least {ranks} for so many ranks, not {batch}"
            )
        } else {
            return Ok(Self { batch, examples: 0..batch, batches: part(batches) });
        };
        Err(TrainError::BadSettings(why).into())
    }

    /// The graph for its examples, and the nodes that it runs whole.
    pub(super) fn of_graph(
        &self,
        whole: LossGraph,
        training: &Training,
    ) -> Result<(LossGraph, Vec<String>), Error> {
        let Some(world) = training.world.filter(|_| self.examples.len() < self.batch) else {
            return Ok((whole, Vec::new()));
        };
        let collective = move |dtype, bytes: &mut [u8]| {
            world.all_reduce(combine(dtype), bytes).map_err(|error| error.to_string())
        };
        let inputs = training.batch_of(whole.graph(), whole.graph().inputs()).0;
        Ok(whole.for_rank(&BatchShare::new(world.rank(), world.ranks(), inputs, Arc::new(collective)))?)
    }
}

pub(super) fn combine(dtype: Option<DType>) -> Combine {
    dtype.map_or(Combine::BitOr, |dtype| if dtype == DType::F64 { Combine::SumF64 } else { Combine::SumF32 })
}

/// Refuses, on every rank, unless all have the same description of each of these.
pub(super) fn agree(world: &World, subjects: &[(&str, &str)]) -> Result<(), Error> {
    // A bit that differs is set both in the hashes and in their complements.
    let hashes = subjects.iter().map(|(_, text)| xxh3_128(text.as_bytes()));
    let mut bits = Vec::from_iter(hashes.map(|hash| [hash, !hash]));
    world.all_reduce(Combine::BitOr, bytemuck::cast_slice_mut(&mut bits))?;
    let differing = Vec::from_iter(
        subjects
            .iter()
            .zip(bits)
            .filter(|(_, [ones, zeros])| ones & zeros != 0)
            .map(|(subject, _)| subject.0),
    );
    if differing.is_empty() { Ok(()) } else { Err(TrainError::RanksDisagree(differing.join(" and ")).into()) }
}

/// Adds these numbers up over any ranks.
pub(super) fn total(world: Option<&World>, numbers: &mut [f64]) -> Result<(), Error> {
    Ok(world.map_or(Ok(()), |world| world.all_reduce(Combine::SumF64, bytemuck::cast_slice_mut(numbers)))?)
}
