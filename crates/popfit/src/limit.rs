//! What a memory limit counts beside a plan, and the room that this leaves.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use host_backend::Plan;
use ir_core::TensorType;
use mapping::Usage;
use ops::Graph;
use runtime::Program;
use runtime::file::SavedProgram;
use transforms::PassLog;

use crate::{Error, MemoryUse, Options};

/// The code that is resident during a run, with the system's libraries. Code that is not optimised is far larger.
const CODE_BYTES: usize = if cfg!(debug_assertions) { 20 << 20 } else { 6 << 20 };
/// The heap and the relocated data of a process that has loaded no model.
const HEAP_BYTES: usize = if cfg!(debug_assertions) { 4 << 20 } else { 1280 << 10 };
const STACK_BYTES: usize = 128 << 10;
/// What a copy of an input or an output takes beside its elements.
const PER_VALUE: usize = 4 << 10;

impl Options {
    /// How much code is mapped at a time under a limit on the process.
    pub const CODE_PIECE_BYTES: usize = 16 << 10;
    /// No process that runs a model can keep to a lower [limit](Self::count_process).
    pub const LEAST_PROCESS_BYTES: usize = CODE_BYTES + HEAP_BYTES + STACK_BYTES;

    /// What counts beside a plan. The inputs leave out the states.
    fn overhead(
        &self,
        threads: usize,
        inputs: &mut dyn Iterator<Item = usize>,
        outputs: &mut dyn Iterator<Item = usize>,
    ) -> MemoryUse {
        let sum = |sizes: &mut dyn Iterator<Item = usize>| {
            sizes.map(|bytes| bytes.saturating_add(PER_VALUE)).fold(0, usize::saturating_add)
        };
        let (process, copies) = match self.counts_process {
            true => (
                CODE_BYTES + HEAP_BYTES + threads * STACK_BYTES,
                sum(inputs).saturating_add(sum(outputs).saturating_mul(self.kept_runs)),
            ),
            false => (0, 0),
        };
        MemoryUse { process, buffers: self.reserved.saturating_add(copies), ..MemoryUse::default() }
    }

    /// Plans a graph within the limit, if there is one. It also gives all the memory that the plan takes.
    pub(crate) fn plan(
        &self,
        graph: Graph,
        mut backend: host_backend::Options,
        log: &mut PassLog,
    ) -> Result<(Plan, MemoryUse), Error> {
        let states: std::collections::HashSet<_> =
            backend.storage.states.iter().map(|state| state.input).collect();
        let inputs = &mut graph
            .inputs()
            .iter()
            .filter(|input| !states.contains(input))
            .map(|&input| graph[input].ty().byte_len());
        let outputs = &mut graph.outputs().iter().map(|output| graph[output.tensor].ty().byte_len());
        let overhead = self.overhead(backend.machine.threads(), inputs, outputs);
        backend.memory_limit = self.memory_limit.map(|limit| limit.saturating_sub(overhead.total()));
        match (Plan::new(graph, &backend, log), self.memory_limit) {
            (Err(host_backend::Error::OverLimit(least)), Some(limit)) => {
                Err(Error::DoesNotFit { limit, least: overhead.with(least) })
            }
            (plan, _) => Ok(plan.map(|plan| {
                let memory = overhead.with(plan.footprint());
                (plan, memory)
            })?),
        }
    }

    /// The least that a saved program takes here, with what the process has come to hold if that is more than was foreseen.
    pub(crate) fn least_for(&self, saved: &SavedProgram, threads: usize, is_measured: bool) -> MemoryUse {
        let program: &Program = &saved.program;
        let bytes = |port| TensorType::byte_len(&program.view(port).ty());
        let is_state = |input: usize| program.states.iter().any(|state| state.input == input);
        let inputs = &mut program
            .inputs
            .iter()
            .enumerate()
            .filter(|&(input, _)| !is_state(input))
            .map(|(_, port)| bytes(port));
        let mut least = MemoryUse {
            tables: program.table_bytes(),
            arena: program.arena_bytes,
            resident_weights: saved.least_weight_bytes(),
            ..self.overhead(threads, inputs, &mut program.outputs.iter().map(bytes))
        };
        if is_measured && let Some(usage) = Usage::now() {
            // The program itself is there already, and is most of the tables.
            least.buffers =
                least.buffers.max(usage.anonymous.saturating_sub(HEAP_BYTES + least.tables / 4 * 3));
        }
        least
    }
}

/// Refuses a process that has already had more resident than its limit.
pub(crate) fn check_peak(limit: usize) -> Result<(), Error> {
    Usage::now()
        .filter(|usage| usage.peak > limit)
        .map_or(Ok(()), |usage| Err(Error::PreparingOverLimit { bytes: usage.peak, limit }))
}

/// The part of a limit that is left for the arenas of a model's instances.
#[derive(Clone, Debug)]
pub(crate) struct ArenaRoom {
    limit: usize,
    held: Arc<AtomicUsize>,
}

/// An arena's share of that, until it is dropped.
#[derive(Debug)]
pub(crate) struct Reservation(Arc<AtomicUsize>, usize);

impl ArenaRoom {
    /// What was reserved may go to further instances.
    pub(crate) fn new(limit: usize, memory: &MemoryUse, options: &Options) -> Self {
        Self {
            limit,
            held: Arc::new((memory.total() - memory.arena).saturating_sub(options.reserved).into()),
        }
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Result<Reservation, Error> {
        let refusal = |held: usize| Error::OverLimit {
            what: "the model with one more instance".into(),
            bytes: held.saturating_add(bytes),
            limit: self.limit,
        };
        self.held
            .fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|&all| all <= self.limit))
            .map_err(refusal)?;
        Ok(Reservation(Arc::clone(&self.held), bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
