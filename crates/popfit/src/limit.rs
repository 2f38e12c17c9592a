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

/// For packing a piece of a weight, and for what compiling leaves in the heap.
const COMPILING_SLACK: usize = 2 << 20;
/// Planning holds copies of a graph, which has about as many nodes as the tables have steps.
const PLANNING_PER_TABLE_BYTE: usize = 6;

impl Options {
    /// How much code is mapped at a time under a limit on the process.
    pub const CODE_PIECE_BYTES: usize = 16 << 10;
    /// No process that runs a model can keep to a lower [limit](Self::count_process).
    pub const LEAST_PROCESS_BYTES: usize = CODE_BYTES + HEAP_BYTES + STACK_BYTES;

    /// What counts beside a plan. The inputs leave out the states. Each output comes with whether it is a state that grows.
    fn overhead(
        &self,
        threads: usize,
        inputs: &mut dyn Iterator<Item = usize>,
        outputs: &mut dyn Iterator<Item = (usize, bool)>,
    ) -> MemoryUse {
        let sum = |sizes: &mut dyn Iterator<Item = usize>| {
            sizes.map(|bytes| bytes.saturating_add(PER_VALUE)).fold(0, usize::saturating_add)
        };
        // There is a stack of each output, and a run's outputs on their way there.
        let kept = |(bytes, grows): (usize, bool)| {
            bytes.saturating_mul(if grows { 3 } else { self.stacked_runs + 2 })
        };
        let (process, copies) = match self.counts_process {
            true => (
                CODE_BYTES + HEAP_BYTES + threads * STACK_BYTES,
                sum(inputs).saturating_add(sum(&mut outputs.filter(|_| self.stacked_runs > 0).map(kept))),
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
        let outputs = &mut graph.outputs().iter().map(|output| {
            let (ty, mut states) = (graph[output.tensor].ty(), backend.storage.states.iter());
            (
                ty.byte_len(),
                states.any(|state| state.output == output.name && grows(graph[state.input].ty(), ty)),
            )
        });
        let overhead = self.overhead(backend.machine.threads(), inputs, outputs);
        backend.memory_limit = self.memory_limit.map(|limit| limit.saturating_sub(overhead.total()));
        // The search for the least takes more than planning within it will.
        let importing = mapping::most_needed().filter(|_| self.counts_process);
        match (Plan::new(graph, &backend, log), self.memory_limit) {
            (Err(host_backend::Error::OverLimit(least)), Some(limit)) => Err(Error::DoesNotFit {
                limit,
                least: importing.into_iter().fold(overhead.with(least), with_compiling),
                is_saved: false,
            }),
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
        let outputs = &mut program.outputs.iter().enumerate().map(|(number, port)| {
            let ty = |port| program.view(port).ty();
            let mut states = program.states.iter().filter(|state| state.output == number);
            (bytes(port), states.any(|state| grows(&ty(&program.inputs[state.input]), &ty(port))))
        });
        let mut least = MemoryUse {
            tables: program.table_bytes(),
            arena: program.arena_bytes,
            resident_weights: saved.least_weight_bytes(),
            ..self.overhead(threads, inputs, outputs)
        };
        if is_measured && let Some(usage) = Usage::now() {
            // The program itself is there already, and is most of the tables.
            least.buffers =
                least.buffers.max(usage.anonymous.saturating_sub(HEAP_BYTES + least.tables / 4 * 3));
            // Our own code has just been unmapped, so this is mostly that of other libraries.
            least.process += usage.of_files.saturating_sub(CODE_BYTES / 2);
        }
        least
    }
}

/// Adds an estimate of what a process needs to compile within its limit too, after importing has needed so much.
fn with_compiling(mut least: MemoryUse, importing: usize) -> MemoryUse {
    let compiling = importing.saturating_add(least.tables.saturating_mul(PLANNING_PER_TABLE_BYTE));
    least.process += compiling.saturating_sub(least.total()) + COMPILING_SLACK;
    least
}

/// Whether a state is longer after every run.
fn grows(before: &TensorType, after: &TensorType) -> bool {
    before
        .shape
        .extents()
        .zip(after.shape.extents())
        .any(|(before, after)| (after.size - before.size).low() > 0)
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
