//! What kernels are planned for: an instruction set, threads and a cache.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::{Level, ThreadPool};

/// What a kernel is planned for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine {
    pub(crate) level: Level,
    pub(crate) threads: usize,
    pub(crate) cache_bytes: usize,
    #[serde(default = "unlimited", skip_serializing_if = "is_unlimited")]
    pub(crate) scratch_limit: usize,
}

impl Machine {
    /// This processor at its best level, with one thread.
    pub fn detect() -> Self {
        Self {
            level: Level::detect(),
            threads: 1,
            cache_bytes: second_level_cache(),
            scratch_limit: usize::MAX,
        }
    }

    /// Sets the instruction set, which need not be one that this processor runs.
    #[must_use]
    pub fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    /// Sets the most threads that a kernel uses.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, ThreadPool::MAX_THREADS), ..self }
    }

    /// Sets the size of one core's second-level cache, which blocks are cut to fit.
    #[must_use]
    pub fn with_cache_bytes(self, cache_bytes: usize) -> Self {
        Self { cache_bytes, ..self }
    }

    /// Rules out faster methods (Winograd convolution) whose scratch, for all threads together, would
    /// exceed this. The few kilobytes that a kernel cannot do without are not limited.
    #[must_use]
    pub fn with_scratch_limit(self, scratch_limit: usize) -> Self {
        Self { scratch_limit, ..self }
    }

    /// The instruction set.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The most threads that a kernel uses.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The size of one core's second-level cache.
    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    /// Refuses figures that no processor has, as a file may give them.
    pub(crate) fn check(&self) -> Result<()> {
        let is_sound = (1..=ThreadPool::MAX_THREADS).contains(&self.threads)
            && (1 << 10..=1 << 30).contains(&self.cache_bytes);
        ensure!(is_sound, "no machine has {} threads and {} bytes of cache", self.threads, self.cache_bytes);
        Ok(())
    }

    /// Columns in a panel of packed weights with this many rows. Every tile reads the whole panel, so one
    /// that would crowd the cache is made narrower.
    pub(crate) fn panel_for(&self, depth: usize) -> usize {
        let widest = self.level.panel();
        if depth.saturating_mul(widest * 4) > self.cache_bytes / 2 { 2 * self.level.lanes() } else { widest }
    }

    /// How many threads a job deserves that takes one thread about this many cycles.
    pub(crate) fn threads_for(&self, cycles: usize) -> usize {
        const WORTH_A_THREAD: usize = 6_000;
        (cycles / WORTH_A_THREAD).clamp(1, self.threads)
    }

    /// How many tasks to cut such a job into: enough that a slow thread holds up little.
    pub(crate) fn tasks_for(&self, cycles: usize) -> usize {
        const WORTH_A_TASK: usize = 12_000;
        match self.threads_for(cycles) {
            1 => 1,
            threads => threads * (cycles / threads / WORTH_A_TASK).clamp(1, 16),
        }
    }
}

fn unlimited() -> usize {
    usize::MAX
}

/// It is then left out of a file, which so means the same whatever the width of an address.
fn is_unlimited(bytes: &usize) -> bool {
    *bytes == unlimited()
}

fn second_level_cache() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        use core::arch::x86_64::__cpuid;
        const CACHE_LEAF: u32 = 0x8000_0006;
        if __cpuid(0x8000_0000).eax >= CACHE_LEAF {
            return ((__cpuid(CACHE_LEAF).ecx >> 16) as usize).clamp(256, 2048) << 10;
        }
    }
    512 << 10
}
