//! What a graph is planned for.

use std::collections::BTreeSet;

use kernels::Machine;
use transforms::{Budget, ProgressCallback, StorageOptions};

/// What a graph is planned for. The plan depends on the graph and on these alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The instruction set, the threads and the cache.
    pub machine: Machine,
    /// The states and the ordering constraints. States lie at the start of the arena, in the order that they are listed.
    pub storage: StorageOptions,
    /// How large the arena may be.
    pub budget: Budget,
    /// Is told how the search for that goes.
    pub progress: ProgressCallback,
    /// Whether every matmul packs its weights, so that plans for other shapes can share them. Otherwise one with only
    /// one or two rows reads its weights where they lie.
    pub always_pack: bool,
    /// The names of weights that are read where they lie, because different steps would each need a packing of their own. It has no
    /// effect on weights that are streamed.
    pub unpacked: BTreeSet<String>,
    /// The most that the arena, the resident weights and the program's [tables](runtime::Program::table_bytes) may take
    /// together. Weights are then streamed as far as they must be, which takes a [file](crate::WeightWriter) to read them from.
    pub memory_limit: Option<usize>,
    /// Streams weights, and cuts ops so that each loads about this much at most. Under a limit the planner chooses it.
    /// Without one, no weight that can be streamed is kept.
    pub piece_bytes: Option<usize>,
}

impl Options {
    /// The size of the smallest weight that is streamed, if any is. To read a smaller one costs more than its memory is worth.
    pub(crate) fn least_streamed_bytes(&self) -> Option<usize> {
        self.piece_bytes.map(|piece| (piece / 2).clamp(1, 8 << 10))
    }

    pub(crate) fn unpacked(&self) -> BTreeSet<String> {
        if self.piece_bytes.is_some() { BTreeSet::new() } else { self.unpacked.clone() }
    }

    /// No states, no constraints and no budget.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            storage: StorageOptions::default(),
            budget: Budget::default(),
            progress: ProgressCallback::default(),
            always_pack: false,
            unpacked: BTreeSet::new(),
            memory_limit: None,
            piece_bytes: None,
        }
    }
}
