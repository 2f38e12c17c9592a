//! AVX2 and AVX-512.

use core::arch::x86_64::*;

use half::f16;

use super::vector::{Lanewise, Simd, intrinsics};
use crate::Level;
use crate::address::Address;

const TO_NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(__m256);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(__m512);

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn enter_avx2<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx2,fma,f16c")]
#[inline(never)]
fn enter_avx512<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Avx2 {
    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
        fn from_bits(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
    }
}

impl Lanewise for Avx2 {
    type Mask = __m256;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm256_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn floor(self) -> Self = Self(_mm256_floor_ps(self.0));
        fn round(self) -> Self = Self(_mm256_round_ps::<TO_NEAREST>(self.0));
        fn and(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        fn xor(self, other: Self) -> Self = Self(_mm256_xor_ps(self.0, other.0));
        fn low_bits_to_exponent(self) -> Self =
            Self::from_bits(_mm256_slli_epi32::<23>(self.bits()));
        fn exponent_to_low_bits(self) -> Self =
            Self::from_bits(_mm256_srli_epi32::<23>(self.bits()));
        fn lt(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __m256, yes: Self, no: Self) -> Self = Self(_mm256_blendv_ps(no.0, yes.0, mask));
    }
}

impl Simd for Avx2 {
    const LANES: usize = Level::Avx2.lanes();
    const TILE_VECTORS: usize = Level::Avx2.tile_vectors();

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: this type is used only on processors that have AVX2, FMA and F16C.
        unsafe { enter_avx2(body) }
    }

    intrinsics! {
        fn prefetch(address: *mut f32) = _mm_prefetch::<_MM_HINT_T1>(address.cast());
        fn add_ints(self, other: Self) -> Self = Self::from_bits(_mm256_add_epi32(self.bits(), other.bits()));
        fn mul_ints(self, other: Self) -> Self = Self::from_bits(_mm256_mullo_epi32(self.bits(), other.bits()));
        fn max_bytes(self, other: Self) -> Self = Self::from_bits(_mm256_max_epu8(self.bits(), other.bits()));
        fn shift_right(self, bits: usize) -> Self =
            Self::from_bits(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(bits as i32)));
        fn ints_to_floats(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));
        fn floats_to_ints(self) -> Self = Self::from_bits(_mm256_cvtps_epi32(self.0));
        fn permute(self, indices: Self) -> Self = Self(_mm256_permutevar8x32_ps(self.0, indices.bits()));
        fn sum(self) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
    }

    #[inline(always)]
    unsafe fn load_u8(from: *mut u8) -> Self {
        Self::from_bits(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())))
    }

    #[inline(always)]
    unsafe fn load_i8(from: *mut i8) -> Self {
        Self::from_bits(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())))
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        let halves = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400));
        let (low, high) = (_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
        _mm_storeu_si64(to, _mm_unpacklo_epi32(low, high));
    }

    #[inline(always)]
    unsafe fn load_f16(from: *mut f16) -> Self {
        Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
    }

    #[inline(always)]
    unsafe fn load_partial(from: *mut f32, count: usize) -> Self {
        let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        Self(_mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)))
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        // AMD's masked store is many times slower than these branches.
        let (mut to, mut rest) = (to, _mm256_castps256_ps128(self.0));
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (to, rest) = (to.at(4), _mm256_extractf128_ps::<1>(self.0));
        }
        if count & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (to, rest) = (to.at(2), _mm_movehl_ps(rest, rest));
        }
        if count & 1 != 0 {
            to.write_unaligned(_mm_cvtss_f32(rest));
        }
    }

    #[inline(always)]
    unsafe fn transpose8(from: *mut f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        for column in [0, 4] {
            // Each half of these holds a 4 x 4 block, so the shuffles stay within halves.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate() {
                let upper = from.step(row, from_stride).at(column);
                *pair = _mm256_loadu2_m128(upper.step(4, from_stride), upper);
            }
            let [a, b, c, d] = rows;
            let low = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let high = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            for (row, (ab, cd)) in [(column, low), (column + 2, high)] {
                _mm256_storeu_ps(to.step(row, to_stride), _mm256_shuffle_ps::<0x44>(ab, cd));
                _mm256_storeu_ps(to.step(row + 1, to_stride), _mm256_shuffle_ps::<0xee>(ab, cd));
            }
        }
    }
}

impl Avx512 {
    // Bitwise operations on floats need AVX-512DQ, so they go through integers.
    intrinsics! {
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
        fn from_bits(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
    }
}

impl Lanewise for Avx512 {
    type Mask = __mmask16;

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        fn sub(self, other: Self) -> Self = Self(_mm512_sub_ps(self.0, other.0));
        fn mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        fn div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn min(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        fn max(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn floor(self) -> Self = Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0));
        fn round(self) -> Self = Self(_mm512_roundscale_ps::<TO_NEAREST>(self.0));
        fn and(self, other: Self) -> Self = Self::from_bits(_mm512_and_si512(self.bits(), other.bits()));
        fn xor(self, other: Self) -> Self = Self::from_bits(_mm512_xor_si512(self.bits(), other.bits()));
        fn low_bits_to_exponent(self) -> Self = Self::from_bits(_mm512_slli_epi32::<23>(self.bits()));
        fn exponent_to_low_bits(self) -> Self = Self::from_bits(_mm512_srli_epi32::<23>(self.bits()));
        fn lt(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn le(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        fn eq(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __mmask16, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_ps(mask, no.0, yes.0));
    }
}

impl Simd for Avx512 {
    const LANES: usize = Level::Avx512.lanes();
    const TILE_VECTORS: usize = Level::Avx512.tile_vectors();

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: this type is used only on processors that have AVX-512F and BW, and all that `Avx2` needs.
        unsafe { enter_avx512(body) }
    }

    intrinsics! {
        fn sum(self) -> f32 = _mm512_reduce_add_ps(self.0);
        fn prefetch(address: *mut f32) = Avx2::prefetch(address);
        fn add_ints(self, other: Self) -> Self = Self::from_bits(_mm512_add_epi32(self.bits(), other.bits()));
        fn mul_ints(self, other: Self) -> Self = Self::from_bits(_mm512_mullo_epi32(self.bits(), other.bits()));
        fn max_bytes(self, other: Self) -> Self = Self::from_bits(_mm512_max_epu8(self.bits(), other.bits()));
        fn shift_right(self, bits: usize) -> Self =
            Self::from_bits(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(bits as i32)));
        fn ints_to_floats(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));
        fn floats_to_ints(self) -> Self = Self::from_bits(_mm512_cvtps_epi32(self.0));
        fn permute(self, indices: Self) -> Self = Self(_mm512_permutexvar_ps(indices.bits(), self.0));
    }

    #[inline(always)]
    unsafe fn load_u8(from: *mut u8) -> Self {
        Self::from_bits(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn load_i8(from: *mut i8) -> Self {
        Self::from_bits(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.bits()));
    }

    #[inline(always)]
    unsafe fn load_f16(from: *mut f16) -> Self {
        Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
    }

    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
    }

    #[inline(always)]
    unsafe fn load_partial(from: *mut f32, count: usize) -> Self {
        Self(_mm512_maskz_loadu_ps((1 << count) - 1, from))
    }

    #[inline(always)]
    unsafe fn store_partial(self, to: *mut f32, count: usize) {
        _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0);
    }

    #[inline(always)]
    unsafe fn transpose8(from: *mut f32, from_stride: isize, to: *mut f32, to_stride: isize) {
        Avx2::transpose8(from, from_stride, to, to_stride);
    }
}
