//! Products of bytes with AVX2 and AVX-512, with VNNI and without.
//!
//! Without it, the instruction that multiplies bytes adds each pair of products with saturation at 16 bits. So it is
//! used only for factors that are too small to saturate, and whole bytes are widened first.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::products::Dot;
use crate::simd::vector::{Lanewise, Simd, intrinsics};
use crate::simd::x86::{Avx2, Avx512};

/// Applies an intrinsic on integers to vectors of this type.
macro_rules! on_ints {
    ($V:ident: $ints:ty, $intrinsic:ident($($x:expr),*)) => {
        transmute::<$ints, $V>($intrinsic($(transmute::<$V, $ints>($x)),*))
    };
}

macro_rules! by_pairs {
    ($name:ident, $V:ident: $ints:ty, $widen:ident($load:ident), $madd:ident, $maddubs:ident, $add:ident) => {
        pub(crate) struct $name;

        impl Dot for $name {
            type V = $V;
            const TERMS: usize = 2;

            #[inline(always)]
            unsafe fn load_weights(from: *mut u8) -> $V {
                transmute::<$ints, $V>($widen($load(from.cast())))
            }

            intrinsics! {
                fn add(sums: $V, activations: $V, weights: $V) -> $V =
                    sums.add_ints(on_ints!($V: $ints, $madd(activations, weights)));
                // A pair is at most 2 * 15 * 127, and eight of those fit 16 bits.
                fn add_nibbles(partial: $V, codes: $V, bytes: $V) -> $V =
                    on_ints!($V: $ints, $add(partial, on_ints!($V: $ints, $maddubs(codes, bytes))));
                fn total(partial: $V) -> $V = on_ints!($V: $ints, $madd(partial, $V::splat_int(0x0001_0001)));
                // Neither the low seven bits of two codes nor their top bits can saturate.
                fn add_codes(sums: $V, codes: $V, bytes: $V) -> $V = {
                    let low = codes.and($V::splat_int(0x7f7f_7f7f));
                    let sums = sums.add_ints(Self::total(on_ints!($V: $ints, $maddubs(low, bytes))));
                    sums.add_ints(Self::total(on_ints!($V: $ints, $maddubs(codes.xor(low), bytes))))
                };
            }
        }
    };
}

macro_rules! by_vnni {
    ($name:ident, $V:ident: $ints:ty, $features:literal, $dot:ident) => {
        pub(crate) struct $name;

        impl Dot for $name {
            type V = $V;
            const TERMS: usize = 4;

            #[inline(always)]
            fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $features)]
                #[inline(never)]
                fn with_features<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: this type is used only on processors that have these features.
                unsafe { with_features(body) }
            }

            intrinsics! {
                fn add(sums: $V, activations: $V, weights: $V) -> $V =
                    on_ints!($V: $ints, $dot(sums, activations, weights));
                fn add_codes(sums: $V, codes: $V, bytes: $V) -> $V = Self::add(sums, codes, bytes);
            }
        }
    };
}

by_pairs!(Avx2Pairs, Avx2: __m256i, _mm256_cvtepi8_epi16(_mm_loadu_si128), _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_add_epi16);
by_pairs!(Avx512Pairs, Avx512: __m512i, _mm512_cvtepi8_epi16(_mm256_loadu_si256), _mm512_madd_epi16, _mm512_maddubs_epi16, _mm512_add_epi16);
by_vnni!(AvxVnni, Avx2: __m256i, "avxvnni,avx2,fma,f16c", _mm256_dpbusd_avx_epi32);
by_vnni!(Avx512Vnni, Avx512: __m512i, "avx512vnni,avx512f,avx512bw,avx2,fma,f16c", _mm512_dpbusd_epi32);
