//! Products of bytes in plain Rust.

use super::products::Dot;
use crate::simd::portable::Portable;
use crate::simd::vector::Simd;

pub(crate) struct PortablePairs;

#[cfg_attr(not(test), inline(always))]
fn add_fours<V: Simd>(sums: V, unsigned: V, signed: V) -> V {
    let (unsigned, signed) = (unsigned.ints(), signed.ints());
    sums.add_ints(V::from_ints(|lane| {
        let (a, b) = (unsigned[lane].to_le_bytes(), signed[lane].to_le_bytes());
        (0..4).map(|term| i32::from(a[term]) * i32::from(b[term] as i8)).sum()
    }))
}

impl Dot for PortablePairs {
    type V = Portable<4, 2>;
    const TERMS: usize = 2;

    #[inline(always)]
    unsafe fn load_weights(from: *mut u8) -> Self::V {
        let weights = from.cast::<[i8; 8]>().read().map(i16::from);
        Self::V::load(weights.as_ptr().cast_mut().cast())
    }

    #[cfg_attr(not(test), inline(always))]
    fn add(sums: Self::V, activations: Self::V, weights: Self::V) -> Self::V {
        let (a, b) = (activations.ints(), weights.ints());
        sums.add_ints(Self::V::from_ints(|lane| {
            i32::from(a[lane] as i16) * i32::from(b[lane] as i16) + (a[lane] >> 16) * (b[lane] >> 16)
        }))
    }

    #[inline(always)]
    fn add_codes(sums: Self::V, codes: Self::V, bytes: Self::V) -> Self::V {
        add_fours(sums, codes, bytes)
    }
}

#[cfg(test)]
pub(crate) struct Emulated512;

#[cfg(test)]
impl Dot for Emulated512 {
    type V = Portable<16, 4>;
    const TERMS: usize = 4;

    fn add(sums: Self::V, activations: Self::V, weights: Self::V) -> Self::V {
        add_fours(sums, activations, weights)
    }

    fn add_codes(sums: Self::V, codes: Self::V, bytes: Self::V) -> Self::V {
        add_fours(sums, codes, bytes)
    }
}
