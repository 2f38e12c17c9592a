//! Which patches Winograd's method gets right.
//!
//! A direct sum rounds in proportion to the sizes of its own nine terms a channel. Winograd's method rounds in
//! proportion to those of the whole patch, whichever tap each meets. Two more products bound these for each output
//! channel, as sums over the input channels:
//!
//! - errors add up as squares do, so they follow the root of `sum(largest tap^2 * squares of the patch)`;
//! - the sizes of every output's own terms come to at least `sum(least tap * sizes in the least window)`.
//!
//! The method is used where the first is within [`MAX_RATIO`] of the second. Many channels of one size raise the
//! second faster than the first, so a channel that dwarfs the rest is held to far more even taps than they are.
//! The check also fails for a patch with a blank window, an outlier, an infinity or a NaN, and for weights with taps
//! of zero. Kernels of whole numbers, or of short fractions, add nothing to the second bound, since the model may
//! rely on their sums being exact.

use crate::matrix::Matrix;
use crate::simd::math::Math;
use crate::simd::{Simd, vectorised};

/// The most that the first bound may exceed the second. Only uneven taps are allowed so much, since the bounds are
/// loose for them: with trained weights they are up to some fifty times apart on an even image.
const MAX_RATIO: f32 = 80.0;
/// The same, for a kernel whose taps are all of one size, for which the bounds are tight.
const EVEN_RATIO: f32 = 16.0;

/// Taps are scaled by this, so that the squares of those of a nearly dead channel are still in range. Whatever could
/// overflow in the transforms overflows in the first bound long before.
const TAP_SCALE: f32 = (1u64 << 32) as f32;
/// The least factors of the first bound, for a kernel and for a patch. Their product does not underflow.
const LEAST_TAP: f32 = 1e-7;
const LEAST_PATCH: f32 = 1e-30;

/// A kernel is taken for exact if none of its taps has these bits. A tap of a trained kernel has none in one case
/// of sixteen, so all nine practically never.
const LAST_BITS: u32 = 0xf;

#[inline(always)]
fn square<V: Simd>(value: V) -> V {
    value.mul(value)
}

/// A kernel's factors of the two bounds, with the allowed ratio in the second.
#[inline(always)]
pub(super) fn of_taps<V: Simd>(taps: [V; 9]) -> [V; 2] {
    let one = V::splat(1.0);
    let (mut largest, mut least, mut last_bits) = (V::zero(), V::splat(f32::INFINITY), one);
    for tap in taps {
        let size = tap.abs().mul(V::splat(TAP_SCALE));
        (largest, least) = (largest.maximum(size), least.min(size));
        last_bits = last_bits.max(tap.and(V::splat(f32::from_bits(LAST_BITS))).xor(one));
    }
    let allowed = least.mul(V::splat(MAX_RATIO)).min(largest.mul(V::splat(EVEN_RATIO)));
    [
        V::select(largest.eq(V::zero()), largest, square(largest).add(V::splat(LEAST_TAP))),
        V::select(last_bits.eq(one), V::zero(), allowed),
    ]
}

/// The sum of each three neighbours.
#[inline(always)]
fn windows<V: Simd, const N: usize, const M: usize>(line: [V; N]) -> [V; M] {
    let mut sums = [V::zero(); M];
    for pair in 0..M / 2 {
        let shared = line[2 * pair + 1].add(line[2 * pair + 2]);
        (sums[2 * pair], sums[2 * pair + 1]) = (shared.add(line[2 * pair]), shared.add(line[2 * pair + 3]));
    }
    sums
}

/// A patch's factors of the two bounds. Only the windows of the first `outputs`, down and across, are wanted.
#[inline(always)]
pub(super) fn of_input<V: Simd, const N: usize, const M: usize>(
    outputs: [usize; 2],
    read: impl Fn(usize, usize) -> V,
) -> [V; 2] {
    // If all the windows share a pixel, an outlier there would raise both bounds and leave each output resting on
    // one tap. It lies on only one colour of a chequerboard, so the lesser colour caps the second bound.
    let is_shared = M <= 3 || (outputs[0] <= 3 && outputs[1] <= 3);
    let (mut lines, mut values, mut colours) = ([[V::zero(); M]; N], [V::zero(); N], [V::zero(); 2]);
    let mut whole = V::splat(LEAST_PATCH);
    for y in 0..N {
        let mut squares = V::zero();
        for x in 0..N {
            values[x] = read(y, x).abs();
            squares = values[x].mul_add(values[x], squares);
            if is_shared {
                colours[(x + y) % 2] = colours[(x + y) % 2].add(values[x]);
            }
        }
        (lines[y], whole) = (windows(values), whole.add(squares));
    }
    let mut least = [V::splat(f32::INFINITY); M];
    for x in 0..M {
        for y in 0..N {
            values[y] = lines[y][x];
        }
        let column: [V; M] = windows(values);
        for y in 0..M {
            if y < outputs[0] && x < outputs[1] {
                least[y] = least[y].min(column[y]);
            }
        }
    }
    for y in 1..M {
        least[0] = least[0].min(least[y]);
    }
    if is_shared {
        least[0] = least[0].min(colours[0].min(colours[1]).mul(V::splat(2.0)));
    }
    [whole, least[0]]
}

/// A bit for each patch, which is set if the method suits it in all the columns.
///
/// # Safety
/// `products` has a row for each of under 64 patches, which starts with the first bound's square and the second
/// bound, each `width` floats.
pub(super) unsafe fn accurate_patches<V: Simd>(products: Matrix, [patches, width]: [usize; 2]) -> u64 {
    vectorised!(V, {
        let mut accurate = 0;
        for patch in 0..patches {
            let mut failures = V::zero();
            for at in (0..width).step_by(V::LANES) {
                let allowed = V::splat(f32::MAX).min(square(V::load(products.in_row(patch, width + at))));
                failures =
                    V::select(V::load(products.in_row(patch, at)).le(allowed), failures, V::splat(1.0));
            }
            accurate |= u64::from(failures.sum() == 0.0) << patch;
        }
        accurate
    })
}
