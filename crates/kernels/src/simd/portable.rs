//! Vectors as plain arrays, which the compiler maps onto whatever the target has.

use num_traits::Float;

use super::vector::{Lanewise, Simd};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Portable<const LANES: usize, const TILE_VECTORS: usize>([f32; LANES]);

impl<const N: usize, const T: usize> Portable<N, T> {
    #[inline(always)]
    fn zip(mut self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..N {
            self.0[lane] = f(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    fn zip_bits(self, other: Self, f: impl Fn(u32, u32) -> u32) -> Self {
        self.zip(other, |a, b| f32::from_bits(f(a.to_bits(), b.to_bits())))
    }

    #[inline(always)]
    fn compare(self, other: Self, f: impl Fn(f32, f32) -> bool) -> Self {
        self.zip(other, |a, b| f32::from_bits(if f(a, b) { u32::MAX } else { 0 }))
    }
}

/// Adding 2^23 leaves no bits for a fraction, and the addition rounds ties to even. This vectorises on any target.
#[inline(always)]
fn round_ties_even(value: f32) -> f32 {
    const FIRST_WITHOUT_FRACTION: f32 = 8_388_608.0;
    let rounded = (value.abs() + FIRST_WITHOUT_FRACTION) - FIRST_WITHOUT_FRACTION;
    if value.abs() < FIRST_WITHOUT_FRACTION { rounded.copysign(value) } else { value }
}

macro_rules! inlined {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty = $body:expr;)*) => {$(
        // The wide emulation in the tests would take minutes to compile if it were all inlined.
        #[cfg_attr(not(test), inline(always))]
        #[cfg_attr(test, inline(never))]
        fn $name($($parameters)*) -> $result {
            $body
        }
    )*};
}

impl<const N: usize, const T: usize> Lanewise for Portable<N, T> {
    type Mask = Self;

    inlined! {
        fn splat(value: f32) -> Self = Self([value; N]);
        fn add(self, other: Self) -> Self = self.zip(other, |a, b| a + b);
        fn sub(self, other: Self) -> Self = self.zip(other, |a, b| a - b);
        fn mul(self, other: Self) -> Self = self.zip(other, |a, b| a * b);
        fn div(self, other: Self) -> Self = self.zip(other, |a, b| a / b);
        fn mul_add(self, factor: Self, addend: Self) -> Self = self.mul(factor).add(addend);
        fn min(self, other: Self) -> Self = self.zip(other, |a, b| if a < b { a } else { b });
        fn max(self, other: Self) -> Self = self.zip(other, |a, b| if a > b { a } else { b });
        fn sqrt(self) -> Self = self.zip(self, |a, _| Float::sqrt(a));
        fn floor(self) -> Self = self.zip(self, |a, _| Float::floor(a));
        fn round(self) -> Self = self.zip(self, |a, _| round_ties_even(a));
        fn and(self, other: Self) -> Self = self.zip_bits(other, |a, b| a & b);
        fn xor(self, other: Self) -> Self = self.zip_bits(other, |a, b| a ^ b);
        fn low_bits_to_exponent(self) -> Self = self.zip_bits(self, |a, _| a << 23);
        fn exponent_to_low_bits(self) -> Self = self.zip_bits(self, |a, _| a >> 23);
        fn lt(self, other: Self) -> Self = self.compare(other, |a, b| a < b);
        fn le(self, other: Self) -> Self = self.compare(other, |a, b| a <= b);
        fn eq(self, other: Self) -> Self = self.compare(other, |a, b| a == b);
        fn select(mask: Self, yes: Self, no: Self) -> Self = yes.xor(no).and(mask).xor(no);
    }
}

impl<const N: usize, const T: usize> Simd for Portable<N, T> {
    const LANES: usize = N;
    const TILE_VECTORS: usize = T;
    const IS_FUSED: bool = false;

    #[inline(never)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    inlined! {
        fn sum(self) -> f32 = self.0.iter().sum();
    }
}
