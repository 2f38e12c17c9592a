//! What kernels are planned for: an instruction set, threads and a cache.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::simd::{Simd, with_simd};

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Plain Rust, for any processor.
    Portable,
    /// 64-bit ARM.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512F.
    Avx512,
    /// The tile shapes and packing of AVX-512, in plain Rust.
    #[cfg(test)]
    Emulated512,
}

impl Level {
    /// The levels that this processor runs, best first.
    pub fn available() -> Vec<Self> {
        [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable]
            .into_iter()
            .filter(|l| l.is_available())
            .collect()
    }

    /// The best level that this processor runs.
    pub fn detect() -> Self {
        Self::available()[0]
    }

    /// Whether this processor runs the level.
    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("f16c")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_available() && is_x86_feature_detected!("avx512f"),
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => false,
            Self::Neon => cfg!(target_arch = "aarch64"),
            _ => true,
        }
    }

    pub(crate) fn unavailable(name: &str) -> Error {
        let names: Vec<_> = Self::available().iter().map(Self::to_string).collect();
        Error::Level { name: name.to_owned(), available: names.join(", ") }
    }

    /// Floats in a vector.
    pub(crate) fn lanes(self) -> usize {
        with_simd!(self, V => V::LANES)
    }

    /// The most columns in a panel of packed weights.
    pub(crate) fn panel(self) -> usize {
        with_simd!(self, V => V::PANEL)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Parses `avx512`, `avx2`, `neon` or `portable`, if this processor runs it.
impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::available().into_iter().find(|level| level.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Self::unavailable(name))
    }
}

/// What a kernel is planned for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub(crate) level: Level,
    pub(crate) threads: usize,
    pub(crate) cache_bytes: usize,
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

    /// Forces a level.
    ///
    /// # Errors
    /// If this processor lacks it.
    pub fn with_level(self, level: Level) -> Result<Self> {
        if level.is_available() {
            Ok(Self { level, ..self })
        } else {
            Err(Level::unavailable(&level.to_string()))
        }
    }

    /// Sets the most threads that a kernel uses.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, crate::Pool::MAX_THREADS), ..self }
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

fn second_level_cache() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const CACHE_LEAF: u32 = 0x8000_0006;
        if __cpuid(0x8000_0000).eax >= CACHE_LEAF {
            return ((__cpuid(CACHE_LEAF).ecx >> 16) as usize).clamp(256, 2048) << 10;
        }
    }
    512 << 10
}
