//! What a model is compiled for.

use std::num::NonZero;
use std::ops::RangeInclusive;

use ir_core::{Data, Shape};
use kernels::{Level as SimdLevel, Machine};
use onnx_io::{Bindings, DeclaredInput};
use ops::Registry;
use transforms::{Budget, Progress, ProgressCallback};

use crate::Error;

/// What a model is compiled for: the shapes that it leaves open, and the machine.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) bindings: Bindings,
    pub(crate) registry: Registry,
    pub(crate) kept: Vec<String>,
    /// Each output with its input.
    pub(crate) states: Vec<(String, String)>,
    pub(crate) budget: Budget,
    pub(crate) progress: ProgressCallback,
    pub(crate) gradients: bool,
    pub(crate) seed: Option<u64>,
    pub(crate) entry: Option<String>,
    /// An output of which only the last index along this axis is wanted.
    pub(crate) last_only: Option<(String, usize)>,
    pub(crate) shares_threads: bool,
    compact_weights: bool,
    unmaps_code: bool,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) counts_process: bool,
    pub(crate) reserved: usize,
    /// How many runs' outputs the caller stacks, if any.
    pub(crate) stacked_runs: usize,
    pub(crate) ipu: Option<ipu_backend::Options>,
    pub(crate) is_for_mcu: bool,
    threads: Option<usize>,
    simd: Option<SimdLevel>,
    cache_bytes: Option<usize>,
}

impl Options {
    /// No tensor may be larger, nor a model's arena and weights, unless a [limit](Self::memory_limit) is set: 64 GiB, where
    /// addresses reach that far.
    pub const DEFAULT_MEMORY_LIMIT: usize = (1usize << 30).saturating_mul(64);

    /// Gives a size to a named dimension, such as `batch`.
    pub fn dim(self, name: impl Into<String>, size: usize) -> Self {
        Self { bindings: self.bindings.dim(name, size), ..self }
    }

    /// Lets a named dimension have any size in a range. One plan then serves them all: its arena is that of the largest, and
    /// its work follows the size of each run.
    pub fn dim_range(self, name: impl Into<String>, sizes: RangeInclusive<usize>) -> Self {
        Self { bindings: self.bindings.dim_range(name, sizes), ..self }
    }

    /// The same for each axis of an input, whether it has a name or not.
    pub fn shape_range(
        self,
        input: impl Into<String>,
        lens: impl IntoIterator<Item = RangeInclusive<usize>>,
    ) -> Self {
        Self { bindings: self.bindings.shape_range(input, lens.into_iter().collect()), ..self }
    }

    /// Bounds each length that depends on data and has no bound of its own, such as a sum of durations. A run that exceeds it
    /// fails.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { bindings: self.bindings.max_length(max_length), ..self }
    }

    /// Seeds the model's random ops. Each run of an instance draws new values, and the same seed gives the same series of
    /// runs under any budget and on any number of threads. By default it is zero, or what a saved program has.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Gives an input its shape. Named dimensions that it fixes hold for the other inputs too.
    ///
    /// An [optional input](crate::Model::optional_inputs) that is given a shape or a value must be set like any other.
    pub fn shape(self, input: impl Into<String>, shape: impl Into<Shape>) -> Self {
        Self { bindings: self.bindings.shape(input, shape), ..self }
    }

    /// Gives an input the shape of a value, along the axes that have no range.
    ///
    /// The value itself is compiled in only if the input is a short list that decides a shape, as the
    /// target of a reshape does. Such an input must be given this way.
    pub fn value(self, input: impl Into<String>, value: Data) -> Self {
        Self { bindings: self.bindings.value(input, value), ..self }
    }

    /// Keeps an input intact through every run, so that it need be set only once. Its memory is then not reused.
    pub fn keep(mut self, input: impl Into<String>) -> Self {
        self.kept.push(input.into());
        self
    }

    /// Keeps an output in an input's memory, so that it is that input at the next run: a recurrent state, or
    /// a cache of keys and values. It starts as zeros. A scatter or a dynamic update writes only what it changes.
    ///
    /// Along an axis that has a [range](Self::dim_range), it starts at its least length and may grow. A concatenation then
    /// writes only the new rows.
    pub fn state(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        let input = input.into();
        self.bindings = self.bindings.varying(&input);
        self.states.push((output.into(), input));
        self
    }

    /// Also differentiates the model. It then takes an input `NAME.grad` for each output that is a float, and gives
    /// an output `NAME.grad` for each input that is one. [`Model::gradient_inputs`](crate::Model::gradient_inputs)
    /// lists the first.
    pub fn gradients(self) -> Self {
        Self { gradients: true, ..self }
    }

    /// Limits the arena. The model is rewritten to fit, or else refused.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Reports how the search for a smaller arena goes. With a budget it may take some seconds.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: ProgressCallback::new(report), ..self }
    }

    /// Keeps every weight at its own size. By default some of 3 x 3 convolutions are kept up to five times as
    /// large, for Winograd's faster method.
    pub fn compact_weights(self) -> Self {
        Self { compact_weights: true, ..self }
    }

    /// On Linux, unmaps the program's code once a model is planned, so that the compiler's 10 MiB are not resident beside
    /// the weights. What runs later is mapped again, a little slower for its first time, and that includes your own code.
    pub fn unmap_compiler(self) -> Self {
        Self { unmaps_code: true, ..self }
    }

    /// Limits all that a compiled model holds: its resident weights, its tables, and the arenas of its instances. Weights
    /// that do not fit are streamed from a file, and the arena shrinks if it must. If that is not enough, it is refused.
    ///
    /// The room is planned for one instance, so [reserve](Self::reserve) it for others. On an IPU the limit only refuses.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Makes the [limit](Self::memory_limit) one on the resident size of a process that does nothing else. It then also counts
    /// code, stacks, one copy of the inputs, and on Linux whatever is on the heap when the weights are loaded.
    pub fn count_process(self) -> Self {
        Self { counts_process: true, ..self }
    }

    /// Keeps so many more bytes of the [limit](Self::memory_limit) free of weights, for further instances or for your own use.
    pub fn reserve(self, bytes: usize) -> Self {
        Self { reserved: self.reserved.saturating_add(bytes), ..self }
    }

    /// Chooses an entry point of a [saved](crate::Model::save_entries) program. By default it is the first that takes the
    /// [values](Self::value) that are given.
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    /// Compiles for simulated IPUs instead of this processor. [`Explanation::ipu`](crate::Explanation::ipu) then
    /// has the program, with its memory and its estimated cycles.
    ///
    /// An instance has tiles of its own, its arena holds only the inputs and outputs, and its runs allocate.
    pub fn ipu(self, ipus: ipu_backend::Options) -> Self {
        Self { ipu: Some(ipus), is_for_mcu: false, ..self }
    }

    /// Compiles for a microcontroller instead of this processor: one thread, no vectors, and the weights in flash. An instance
    /// runs here the very program that [`Model::emit`](crate::Model::emit) writes.
    pub fn mcu(self) -> Self {
        Self { is_for_mcu: true, ipu: None, ..self }
    }

    /// How many threads each instance runs on, the caller's included. By default, as many as the process has cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Runs every instance on the process's one pool of threads, instead of its own. A step that finds the pool in use runs on
    /// its caller's thread alone. Such an instance also works in the child of a fork.
    pub fn share_threads(self) -> Self {
        Self { shares_threads: true, ..self }
    }

    /// Sets the instruction set. By default it is the best that the processor has. One that it lacks can be
    /// [planned for](crate::Model::program), but not run.
    pub fn simd(self, level: SimdLevel) -> Self {
        Self { simd: Some(level), ..self }
    }

    /// Plans for a second-level cache of this size for each core, instead of this processor's. With the threads
    /// and the instruction set, that fixes the plan, and so the size of the arena, on any machine. Sizes below
    /// 16 KiB or above 64 MiB count as those.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: Some(bytes.clamp(16 << 10, 64 << 20)), ..self }
    }

    /// Imports ops by these definitions, which may include your own.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// The length of each of an input's axes, as far as the model and these options give it. `None` if even the number
    /// of axes is open.
    pub fn known_dims(&self, input: &DeclaredInput) -> Option<Vec<Option<usize>>> {
        self.bindings.known_dims(input)
    }

    pub(crate) fn release_memory(&self) {
        mapping::trim_heap();
        if self.unmaps_code {
            mapping::unmap_code();
        }
    }

    /// Refuses what would be held whole, and is over the limit.
    pub(crate) fn check_memory(&self, bytes: usize, what: impl FnOnce() -> String) -> Result<(), Error> {
        let limit = self.memory_limit.unwrap_or(Self::DEFAULT_MEMORY_LIMIT);
        if bytes <= limit { Ok(()) } else { Err(Error::OverLimit { what: what(), bytes, limit }) }
    }

    /// The same with a limit that only refuses the absurd, for tensors that a plan may never hold whole.
    pub(crate) fn for_importing(&self) -> Self {
        Self {
            memory_limit: self.memory_limit.filter(|&limit| limit > Self::DEFAULT_MEMORY_LIMIT),
            ..self.clone()
        }
    }

    /// With so many threads, unless it has a number.
    pub(crate) fn or_threads(self, threads: usize) -> Self {
        Self { threads: self.threads.or(Some(threads)), ..self }
    }

    pub(crate) fn is_for_host(&self) -> bool {
        self.ipu.is_none() && !self.is_for_mcu
    }

    /// Something that it asks for and that only planning can give.
    pub(crate) fn planning_option(&self) -> Option<&'static str> {
        let asked = [
            (self.bindings.has_sizes(), "shapes or lengths"),
            (!self.states.is_empty() || !self.kept.is_empty(), "states or kept inputs"),
            (self.budget != Budget::default(), "a budget"),
            (self.gradients, "gradients"),
            (self.compact_weights, "compact weights"),
            (!self.is_for_host(), "another target"),
        ];
        asked.into_iter().find_map(|(is_asked, what)| is_asked.then_some(what))
    }

    /// A machine with what these options say of it.
    pub(crate) fn applied_to(&self, machine: Machine) -> Machine {
        let machine = self.threads.into_iter().fold(machine, Machine::with_threads);
        let machine = self.cache_bytes.into_iter().fold(machine, Machine::with_cache_bytes);
        self.simd.into_iter().fold(machine, Machine::with_level)
    }

    pub(crate) fn machine(&self) -> Machine {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let machine = self.applied_to(Machine::detect().with_threads(cores));
        if self.compact_weights { machine.with_scratch_limit(0) } else { machine }
    }
}
