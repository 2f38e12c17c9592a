//! The operations that integer products are made of.

use crate::simd::vector::Simd;

/// Products of bytes, summed into the `i32` lanes of a vector.
pub(crate) trait Dot: Send + Sync + 'static {
    type V: Simd;

    /// The terms that [`add`](Self::add) sums into a lane: four bytes, or two activations that were widened to `i16`.
    const TERMS: usize;
    /// What is taken from an unsigned activation, so that it has the type that the instruction wants.
    const OFFSET: u8 = 0;

    /// Calls `body` in a function of its own that is compiled for these instructions.
    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        Self::V::enter(body)
    }

    /// Loads `TERMS` signed weights for each lane.
    ///
    /// # Safety
    /// They are valid for reads.
    #[inline(always)]
    unsafe fn load_weights(from: *mut u8) -> Self::V {
        Self::V::load(from.cast())
    }

    fn add(sums: Self::V, activations: Self::V, weights: Self::V) -> Self::V;

    /// Adds four unsigned codes times four signed bytes to each lane.
    fn add_codes(sums: Self::V, codes: Self::V, bytes: Self::V) -> Self::V;

    /// The same for codes below 16 and bytes from -127 on, into partial sums that start at zero. Those hold up to
    /// eight such additions, until [`total`](Self::total) makes lanes of them.
    #[inline(always)]
    fn add_nibbles(partial: Self::V, codes: Self::V, bytes: Self::V) -> Self::V {
        Self::add_codes(partial, codes, bytes)
    }

    #[inline(always)]
    fn total(partial: Self::V) -> Self::V {
        partial
    }
}
