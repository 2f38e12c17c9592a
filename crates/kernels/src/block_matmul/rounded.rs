//! A row of the input as bytes, with a scale for each run.

use super::operands::Shape;
use crate::address::Address;
use crate::nest::chunks;
use crate::simd::math::Math;
use crate::simd::{MAX_LANES, Simd, vectorised};

/// Where a rounded row has its parts. Plane `p` of `8 / BITS` has the elements `p`, `p + 8 / BITS` and so on, as the
/// bytes of the codes have them.
#[derive(Clone, Copy)]
pub(super) struct Rounded {
    pub(super) planes: *mut f32,
    /// In floats. Each has whole vectors.
    pub(super) plane_len: usize,
    /// For each run, its scale and the negated sum of its bytes.
    pub(super) runs: *mut [f32; 2],
}

impl Rounded {
    /// The floats that one takes.
    pub(super) fn len(shape: &Shape) -> usize {
        (8 / shape.bits * Self::plane_len(shape) + 2 * shape.depth.div_ceil(shape.run()))
            .next_multiple_of(MAX_LANES)
    }

    fn plane_len(shape: &Shape) -> usize {
        shape.words.next_multiple_of(MAX_LANES)
    }

    pub(super) fn at(shape: &Shape, start: *mut f32) -> Self {
        let plane_len = Self::plane_len(shape);
        Self { planes: start, plane_len, runs: start.at(8 / shape.bits * plane_len).cast() }
    }

    /// # Safety
    /// `from` has the row, and this has its room.
    pub(super) unsafe fn fill<V: Simd, const BITS: usize>(self, shape: &Shape, from: *mut f32) {
        /// Elements that are put into planes at once: a whole number of vectors of each.
        const SPAN: usize = 256;
        let (run, planes) = (shape.run(), 8 / BITS);
        vectorised!(V, {
            for (start, span) in chunks(0..shape.depth, SPAN) {
                let mut bytes = [0u8; SPAN];
                for (first, len) in chunks(0..span, run) {
                    let (from, mut largest, mut poison) = (from.at(start + first), V::zero(), V::zero());
                    for (at, count) in chunks(0..len, V::LANES) {
                        let x = V::load_up_to(from.at(at), count);
                        (largest, poison) = (largest.max(x.abs()), x.mul_add(V::zero(), poison));
                    }
                    let (step, mut sum) = (largest.largest() / 127.0, V::zero());
                    let divisor = V::splat(if step > 0.0 { step } else { 1.0 });
                    for (at, count) in chunks(0..len, V::LANES) {
                        let steps = V::load_up_to(from.at(at), count)
                            .div(divisor)
                            .at_least(V::splat(-127.0))
                            .min(V::splat(127.0))
                            .round();
                        steps.floats_to_ints().store_bytes(bytes.as_mut_ptr().at(first + at));
                        sum = sum.sub(steps);
                    }
                    // A run that is not finite makes its scale NaN.
                    let total = sum.add(poison).sum();
                    self.runs.at((start + first) / run).write_unaligned([total * 0.0 + step, total]);
                }
                for plane in 0..planes {
                    let to = self.planes.at(plane * self.plane_len).cast::<u8>().at(start / planes);
                    let mut own = [0; SPAN];
                    for at in 0..SPAN / planes {
                        own[at] = bytes[at * planes + plane];
                    }
                    to.copy_from_nonoverlapping(
                        own.as_ptr(),
                        span.div_ceil(planes).next_multiple_of(4 * MAX_LANES),
                    );
                }
            }
        });
    }
}
