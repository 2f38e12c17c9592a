//! Instruction sets, and the vector and tile sizes of each.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Rows in a register tile, at every level.
pub(crate) const TILE_ROWS: usize = 6;

/// An instruction set. Kernels can be planned and weights packed for any of them on any processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Level {
    /// Plain Rust, for any processor.
    Portable,
    /// 64-bit ARM.
    Neon,
    /// The same, with its dot product of bytes.
    NeonDot,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// The same, with AVX-VNNI's dot product of bytes.
    AvxVnni,
    /// AVX-512F and AVX-512BW.
    Avx512,
    /// The same, with AVX-512 VNNI's dot product of bytes.
    Avx512Vnni,
    /// The tile shapes and packing of AVX-512 with VNNI, in plain Rust.
    #[cfg(test)]
    Emulated512,
}

/// The one instruction set that this build has kernels for, with or without its dot product, if it is to be small.
const ONLY: Option<Level> = match option_env!("POPFIT_ONLY_SIMD") {
    None => None,
    Some(name) => Some(match name.as_bytes() {
        b"portable" => Level::Portable,
        b"neon" if cfg!(target_arch = "aarch64") => Level::Neon,
        b"avx2" if cfg!(target_arch = "x86_64") => Level::Avx2,
        b"avx512" if cfg!(target_arch = "x86_64") => Level::Avx512,
        _ => panic!("POPFIT_ONLY_SIMD must be portable, or a level of this target: neon, avx2 or avx512"),
    }),
};

/// Asks the processor. Without `std` there is no way to, so the features that the build enables count.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! has_features {
    ($($feature:tt),+) => {{
        #[cfg(all(feature = "std", target_arch = "x86_64"))]
        let has_all = $(std::is_x86_feature_detected!($feature))&&+;
        #[cfg(all(feature = "std", target_arch = "aarch64"))]
        let has_all = $(std::arch::is_aarch64_feature_detected!($feature))&&+;
        #[cfg(not(feature = "std"))]
        let has_all = cfg!(all($(target_feature = $feature),+));
        has_all
    }};
}

impl Level {
    /// Every level, best first.
    pub const ALL: [Self; 7] = [
        Self::Avx512Vnni,
        Self::Avx512,
        Self::AvxVnni,
        Self::Avx2,
        Self::NeonDot,
        Self::Neon,
        Self::Portable,
    ];

    /// The levels that this processor runs, best first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|level| level.is_available()).collect()
    }

    /// The best level that this processor runs.
    pub fn detect() -> Self {
        Self::ALL.into_iter().find(|level| level.is_available()).unwrap_or(Self::Portable.built())
    }

    /// Whether this build has the level's kernels. It has all, unless `POPFIT_ONLY_SIMD` named one as it was compiled.
    pub fn is_built(self) -> bool {
        self.built() == self
    }

    /// The level whose code stands for this one's. It lets the compiler drop that of the others.
    #[inline(always)]
    pub(crate) fn built(self) -> Self {
        match (ONLY, self) {
            (Some(Self::Neon), Self::NeonDot) => Self::NeonDot,
            (Some(Self::Avx2), Self::AvxVnni) => Self::AvxVnni,
            (Some(Self::Avx512), Self::Avx512Vnni) => Self::Avx512Vnni,
            _ => ONLY.unwrap_or(self),
        }
    }

    /// Whether this processor runs the level, and this build [has it](Self::is_built).
    pub fn is_available(self) -> bool {
        self.is_built() && self.is_supported()
    }

    fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has_features!("avx2", "fma", "f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Self::Avx2.is_supported() && has_features!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_supported() && has_features!("avx512f", "avx512bw"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_supported() && has_features!("avx512vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => true,
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => has_features!("dotprod"),
            #[cfg(test)]
            Self::Emulated512 => true,
            other => other == Self::Portable,
        }
    }

    /// The products of bytes that one instruction sums into each lane: four with a dot product, and otherwise two.
    pub fn byte_products(self) -> usize {
        if matches!(self, Self::Portable | Self::Neon | Self::Avx2 | Self::Avx512) { 2 } else { 4 }
    }

    /// Refuses a level that this processor does not run.
    pub fn require(self) -> Result<()> {
        match self.is_available() {
            true => Ok(()),
            false => {
                Err(Error::LevelUnavailable { level: self.to_string(), available: names(&Self::available()) })
            }
        }
    }

    /// The rows and columns of the smallest register tile that multiplies matrices at full speed. It has twelve
    /// vectors of sums, which is enough to hide the latency of a multiply-add.
    pub fn product_tile(self) -> [usize; 2] {
        [TILE_ROWS, 2 * self.lanes()]
    }

    /// Floats in a vector.
    pub(crate) const fn lanes(self) -> usize {
        match self {
            Self::Portable | Self::Neon | Self::NeonDot => 4,
            Self::Avx2 | Self::AvxVnni => 8,
            _ => 16,
        }
    }

    /// Vectors across the widest register tile: as many as leave registers for six rows.
    pub(crate) const fn tile_vectors(self) -> usize {
        match self {
            Self::Portable | Self::Avx2 | Self::AvxVnni => 2,
            _ => 4,
        }
    }

    /// The most columns in a panel of packed weights.
    pub(crate) fn panel(self) -> usize {
        self.lanes() * self.tile_vectors()
    }
}

fn names(levels: &[Level]) -> String {
    levels.iter().map(Level::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeonDot => f.pad("neon-dot"),
            Self::AvxVnni => f.pad("avx-vnni"),
            Self::Avx512Vnni => f.pad("avx512-vnni"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

/// Parses `avx512-vnni`, `avx512`, `avx-vnni`, `avx2`, `neon-dot`, `neon` or `portable`.
impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|level| level.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::UnknownLevel { name: name.into(), known: names(&Self::ALL) })
    }
}
