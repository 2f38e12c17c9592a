//! Giving up on a subgraph that never builds.
//!
//! A loop whose body fails is tried again unrolled, and so is each loop around it. A plain fault would
//! thus be met twice as often for every level.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ops::Error;
use rustc_hash::FxHashMap;

use crate::block::Block;

/// Enough for six loops inside each other that must all be unrolled.
const MAX_IN_A_ROW: usize = 64;

/// For each block's address, how often it has failed since it last built, and how.
type Failures = FxHashMap<usize, (usize, Error)>;

#[derive(Default)]
pub(super) struct RetryCounts(Mutex<Failures>);

impl RetryCounts {
    pub(super) fn attempt<T>(
        &self,
        block: &Block,
        build: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let address = std::ptr::from_ref(block).addr();
        let earlier = match self.failures().get(&address) {
            Some((MAX_IN_A_ROW, error)) => return Err(error.clone()),
            earlier => earlier.map_or(0, |&(count, _)| count),
        };
        let outcome = build();
        match &outcome {
            Ok(_) => self.failures().remove(&address),
            Err(error) => self.failures().insert(address, (earlier + 1, without_tensors(error))),
        };
        outcome
    }

    /// More is known now, so anything may build.
    pub(super) fn reset(&self) {
        self.failures().clear();
    }

    fn failures(&self) -> MutexGuard<'_, Failures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The tensors that an error names mean nothing in the graph of a later attempt.
fn without_tensors(error: &Error) -> Error {
    match error {
        Error::At { node, cause, .. } => without_tensors(cause).at(node),
        Error::NotConstant { what, .. } => Error::NotConstant { what: what.clone(), inputs: Vec::new() },
        other => other.clone(),
    }
}
