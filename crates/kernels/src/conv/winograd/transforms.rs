//! Winograd's transforms in one dimension, for three taps and `N - 2` outputs from `N` inputs.
//!
//! They evaluate and interpolate polynomials at 0 and infinity, and for `N = 4` at 1 and -1. For `N = 6` the other
//! points are the roots of a half and of two, which round a quarter as much as the usual 1, -1, 2 and -2.

use core::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::simd::Simd;

/// `factor * a + b`
#[inline(always)]
fn scaled<V: Simd>(factor: f32, a: V, b: V) -> V {
    a.mul_add(V::splat(factor), b)
}

/// The first `N` of some values, and zeros if there are fewer.
#[inline(always)]
fn resized<V: Simd, const FROM: usize, const N: usize>(values: [V; FROM]) -> [V; N] {
    let mut all = [V::zero(); N];
    all[..FROM.min(N)].copy_from_slice(&values[..FROM.min(N)]);
    all
}

#[inline(always)]
pub(super) fn input<V: Simd, const N: usize>(pixels: [V; N]) -> [V; N] {
    let [a, b, c, d, e, f] = resized(pixels);
    if N == 4 {
        return resized([a.sub(c), b.add(c), c.sub(b), d.sub(b)]);
    }
    let (even_1, odd_1) = (scaled(-2.0, c, e), scaled(-2.0, b, d));
    let (even_2, odd_2) = (scaled(-0.5, c, e), scaled(-0.5, b, d));
    resized([
        scaled(-2.5, c, a.add(e)),
        scaled(FRAC_1_SQRT_2, odd_1, even_1),
        scaled(-FRAC_1_SQRT_2, odd_1, even_1),
        scaled(SQRT_2, odd_2, even_2),
        scaled(-SQRT_2, odd_2, even_2),
        scaled(-2.5, d, b.add(f)),
    ])
}

#[inline(always)]
pub(super) fn output<V: Simd, const N: usize, const M: usize>(products: [V; N]) -> [V; M] {
    let [a, b, c, d, e, f] = resized(products);
    let (even_1, odd_1) = (b.add(c), b.sub(c));
    if N == 4 {
        return resized([a.add(even_1), odd_1.add(d)]);
    }
    let (even_2, odd_2) = (d.add(e), d.sub(e));
    resized([
        scaled(FRAC_1_SQRT_2, even_2, scaled(SQRT_2, even_1, a)),
        odd_1.add(odd_2),
        scaled(SQRT_2, even_2, even_1.mul(V::splat(FRAC_1_SQRT_2))),
        scaled(2.0, odd_2, scaled(0.5, odd_1, f)),
    ])
}

/// A polynomial at a point and at its negative, times a factor.
#[inline(always)]
fn either_side<V: Simd>([a, b, c]: [V; 3], [point, square]: [f32; 2], factor: f32) -> (V, V) {
    let (even, factor) = (scaled(square, c, a), V::splat(factor));
    (scaled(point, b, even).mul(factor), scaled(-point, b, even).mul(factor))
}

/// The first point is the first tap as it is, and the last point the last.
#[inline(always)]
pub(super) fn taps<V: Simd, const N: usize>([a, b, c]: [V; 3]) -> [V; N] {
    if N == 4 {
        let (plus, minus) = either_side([a, b, c], [1.0, 1.0], 0.5);
        return resized([a, plus, minus, c]);
    }
    let inner = either_side([a, b, c], [FRAC_1_SQRT_2, 0.5], -SQRT_2 / 3.0);
    let outer = either_side([a, b, c], [SQRT_2, 2.0], SQRT_2 / 6.0);
    resized([a, inner.0, inner.1, outer.0, outer.1, c])
}
