//! NEON, which every 64-bit ARM processor has.

use core::arch::aarch64::*;

use super::vector::{Lanewise, Simd, intrinsics};
use crate::Level;
use crate::address::Address;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Neon(pub(super) float32x4_t);

impl Neon {
    intrinsics! {
        fn bits(self) -> uint32x4_t = vreinterpretq_u32_f32(self.0);
        fn from_bits(bits: uint32x4_t) -> Self = Self(vreinterpretq_f32_u32(bits));
    }
}

impl Lanewise for Neon {
    type Mask = uint32x4_t;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(vsubq_f32(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn min(self, other: Self) -> Self = Self(vminq_f32(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(vmaxq_f32(self.0, other.0));
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn floor(self) -> Self = Self(vrndmq_f32(self.0));
        fn round(self) -> Self = Self(vrndnq_f32(self.0));
        fn and(self, other: Self) -> Self = Self::from_bits(vandq_u32(self.bits(), other.bits()));
        fn xor(self, other: Self) -> Self = Self::from_bits(veorq_u32(self.bits(), other.bits()));
        fn low_bits_to_exponent(self) -> Self = Self::from_bits(vshlq_n_u32::<23>(self.bits()));
        fn exponent_to_low_bits(self) -> Self = Self::from_bits(vshrq_n_u32::<23>(self.bits()));
        fn lt(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn le(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        fn eq(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn select(mask: uint32x4_t, yes: Self, no: Self) -> Self = Self(vbslq_f32(mask, yes.0, no.0));
    }
}

impl Simd for Neon {
    const LANES: usize = Level::Neon.lanes();
    const TILE_VECTORS: usize = Level::Neon.tile_vectors();

    #[inline(never)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    intrinsics! {
        fn sum(self) -> f32 = vaddvq_f32(self.0);
        fn at_least(self, floor: Self) -> Self = Self::select(floor.lt(self), self, floor);
        fn add_ints(self, other: Self) -> Self = Self::from_bits(vaddq_u32(self.bits(), other.bits()));
        fn ints_to_floats(self) -> Self = Self(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)));
        fn floats_to_ints(self) -> Self = Self(vreinterpretq_f32_s32(vcvtnq_s32_f32(self.0)));
    }

    #[inline(always)]
    unsafe fn transpose8(from: *mut f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for (row, column) in [(0, 0), (0, 4), (4, 0), (4, 4)] {
            let [a, b, c, d] = [0, 1, 2, 3].map(|i| Self::load(from.step(row + i, from_stride).at(column)).0);
            let (low, high) = ((vzip1q_f32(a, c), vzip1q_f32(b, d)), (vzip2q_f32(a, c), vzip2q_f32(b, d)));
            for (first, (ac, bd)) in [(column, low), (column + 2, high)] {
                Self(vzip1q_f32(ac, bd)).store(to.step(first, to_stride).at(row));
                Self(vzip2q_f32(ac, bd)).store(to.step(first + 1, to_stride).at(row));
            }
        }
    }
}
