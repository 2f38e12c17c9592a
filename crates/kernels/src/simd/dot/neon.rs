//! Products of bytes with NEON, with its dot product and without.

use core::arch::aarch64::*;

use super::products::Dot;
use crate::simd::neon::Neon;
use crate::simd::vector::{Lanewise, Simd, intrinsics};

pub(crate) struct NeonPairs;
pub(crate) struct NeonDot;

impl NeonPairs {
    intrinsics! {
        fn pairs(a: int16x8_t, b: int16x8_t) -> int32x4_t =
            vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
    }
}

impl Dot for NeonPairs {
    type V = Neon;
    const TERMS: usize = 2;

    #[inline(always)]
    unsafe fn load_weights(from: *mut u8) -> Neon {
        Neon(vreinterpretq_f32_s16(vmovl_s8(vld1_s8(from.cast()))))
    }

    intrinsics! {
        fn add(sums: Neon, activations: Neon, weights: Neon) -> Neon = {
            let products = Self::pairs(vreinterpretq_s16_f32(activations.0), vreinterpretq_s16_f32(weights.0));
            sums.add_ints(Neon(vreinterpretq_f32_s32(products)))
        };
        fn add_codes(sums: Neon, codes: Neon, bytes: Neon) -> Neon = {
            let (codes, bytes) = (vreinterpretq_u8_f32(codes.0), vreinterpretq_s8_f32(bytes.0));
            let low = Self::pairs(vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(codes))), vmovl_s8(vget_low_s8(bytes)));
            let high = Self::pairs(vreinterpretq_s16_u16(vmovl_high_u8(codes)), vmovl_high_s8(bytes));
            sums.add_ints(Neon(vreinterpretq_f32_s32(vpaddq_s32(low, high))))
        };
    }
}

/// Rust has no stable intrinsic for it.
#[target_feature(enable = "dotprod")]
#[inline]
fn signed_dot(mut sums: Neon, a: Neon, b: Neon) -> Neon {
    // SAFETY: it only computes on these registers.
    unsafe {
        core::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums.0, in(vreg) a.0, in(vreg) b.0,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Dot for NeonDot {
    type V = Neon;
    const TERMS: usize = 4;
    const OFFSET: u8 = 128;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn with_features<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: this type is used only on processors that have the dot product.
        unsafe { with_features(body) }
    }

    intrinsics! {
        fn add(sums: Neon, activations: Neon, weights: Neon) -> Neon = signed_dot(sums, activations, weights);
        fn add_nibbles(partial: Neon, codes: Neon, bytes: Neon) -> Neon = signed_dot(partial, codes, bytes);
        // A code is its signed counterpart and twice 64.
        fn add_codes(sums: Neon, codes: Neon, bytes: Neon) -> Neon = {
            let (signed, quarter) = (codes.xor(Neon::splat_int(0x8080_8080u32 as i32)), Neon::splat_int(0x4040_4040));
            signed_dot(signed_dot(signed_dot(sums, signed, bytes), quarter, bytes), quarter, bytes)
        };
    }
}
