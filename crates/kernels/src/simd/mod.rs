//! The vector type that every kernel is generic over.
//!
//! A vector type is named only by [`with_simd`], for a level that the processor has, which is why its
//! arithmetic can be safe to call. Its methods compile to single instructions only inside
//! [`Simd::enter`], so everything between the two is `#[inline(always)]`, closures included.

pub(crate) mod dot;
pub(crate) mod group;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
mod vector;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use core::mem::MaybeUninit;

pub(crate) use vector::{LINE, Lanewise, MAX_LANES, MAX_PANEL, Simd, widen_f16};

/// Runs `$body` with `$V` as the vector type of a level that the processor has.
macro_rules! with_simd {
    ($level:expr, $V:ident => $body:expr) => {
        match $level.built() {
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx512 | $crate::Level::Avx512Vnni => {
                type $V = $crate::simd::x86::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Level::Avx2 | $crate::Level::AvxVnni => {
                type $V = $crate::simd::x86::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Level::Neon | $crate::Level::NeonDot => {
                type $V = $crate::simd::neon::Neon;
                $body
            }
            #[cfg(test)]
            $crate::Level::Emulated512 => {
                type $V = $crate::simd::portable::Portable<16, 4>;
                $body
            }
            _ => {
                type $V = $crate::simd::portable::Portable<4, 2>;
                $body
            }
        }
    };
}
pub(crate) use with_simd;

/// As [`with_simd`] for any level. One that the processor lacks gets a portable vector with as many lanes.
macro_rules! with_simd_or_emulation {
    ($level:expr, $V:ident => $body:expr) => {
        match $level.lanes() {
            _ if $level.is_available() => $crate::simd::with_simd!($level, $V => $body),
            16 => {
                type $V = $crate::simd::portable::Portable<16, 4>;
                $body
            }
            8 => {
                type $V = $crate::simd::portable::Portable<8, 2>;
                $body
            }
            _ => {
                type $V = $crate::simd::portable::Portable<4, 2>;
                $body
            }
        }
    };
}
pub(crate) use with_simd_or_emulation;

/// Compiles a block for the level of `$V`, as a function of its own.
macro_rules! vectorised {
    ($V:ty, $body:block) => {
        <$V as $crate::simd::Simd>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use vectorised;

/// Runs `$body` for each vector of a run of `$len` floats, with its start and its number of floats. The
/// last, partial vector gets its own copy of the code, so that the others need no test.
macro_rules! for_vectors {
    ($V:ty, $len:expr, |$at:ident, $count:ident| $body:block) => {{
        let (len, mut $at): (usize, usize) = ($len, 0);
        while $at + <$V>::LANES <= len {
            let $count = <$V>::LANES;
            $body
            $at += <$V>::LANES;
        }
        if $at < len {
            let $count = (len - $at) % <$V>::LANES;
            $body
        }
    }};
}
pub(crate) use for_vectors;

/// Runs `$body` on each vector of a tile, in loops that the compiler unrolls.
macro_rules! for_tile {
    ($tile:expr, |$sum:ident, $row:ident, $vector:ident| $body:expr) => {
        for $row in 0..$tile.len() {
            for $vector in 0..$tile[0].len() {
                let $sum = &mut $tile[$row][$vector];
                $body;
            }
        }
    };
}
pub(crate) use for_tile;

/// A few uninitialised floats on the stack, aligned to a cache line.
#[repr(align(64))]
pub(crate) struct StackBuffer<const N: usize>(MaybeUninit<[f32; N]>);

impl<const N: usize> StackBuffer<N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(crate) fn start(&mut self) -> *mut f32 {
        self.0.as_mut_ptr().cast()
    }
}
