//! The options that say what a model is planned for: its memory and the machine.

use crate::text::{parse_budget, parse_size};
use crate::{Budget, Options, SimdLevel};

use crate::cli::{output, parse};

#[derive(clap::Args)]
pub(crate) struct PlanningArgs {
    /// The most arena allowed, such as 1500000, 4MiB or 4MB; or min, the least within about twice the time; or
    /// whole, to split nothing
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    budget: Option<Budget>,
    /// Keep every weight at its own size, though 3 x 3 convolutions are faster with larger ones
    #[arg(long)]
    compact_weights: bool,
    /// The most that the process may have resident, such as 48MiB. Weights that do not fit are streamed from a file. For
    /// compile and plan it describes the later run [default: what a saved program was compiled for]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) max_memory: Option<usize>,
    /// How many threads to run on [default: the cores available]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// The instruction set: avx512-vnni, avx512, avx-vnni, avx2, neon-dot, neon or portable. `plan` and `compile` also take one that this processor lacks [default: the best available]
    #[arg(long, value_name = "LEVEL", value_hint = clap::ValueHint::Other, value_parser = parse::simd)]
    simd: Option<SimdLevel>,
    /// Plan for a second-level cache of this size for each core [default: this processor's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_bytes: Option<usize>,
    /// The seed of all that is random [default: 0, or what a saved program was compiled with]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl PlanningArgs {
    /// The most that one array may take.
    pub(crate) fn array_limit(&self) -> usize {
        self.max_memory.unwrap_or(Options::DEFAULT_MEMORY_LIMIT)
    }

    pub(crate) fn options(&self) -> Options {
        let mut options =
            Options::default().unmap_compiler().count_process().on_progress(output::search_progress());
        options = self.max_memory.into_iter().fold(options, Options::memory_limit);
        options = self.seed.into_iter().fold(options, Options::seed);
        options = self.threads.into_iter().fold(options, |options, threads| options.threads(threads.into()));
        options = self.budget.into_iter().fold(options, Options::budget);
        options = if self.compact_weights { options.compact_weights() } else { options };
        options = self.simd.into_iter().fold(options, Options::simd);
        self.cache_bytes.into_iter().fold(options, Options::cache_bytes)
    }
}
