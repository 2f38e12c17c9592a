//! Winograd's transforms in one dimension, for three taps and `N - 2` outputs from `N` inputs.
//!
//! They evaluate and interpolate polynomials at 0, 1, -1 and infinity, and for `N = 6` at 2 and -2 too.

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
    let (even_1, odd_1) = (scaled(-4.0, c, e), scaled(-4.0, b, d));
    let (even_2, odd_2) = (e.sub(c), d.sub(b));
    resized([
        scaled(0.25, even_2, a.sub(c)),
        even_1.add(odd_1),
        even_1.sub(odd_1),
        scaled(2.0, odd_2, even_2),
        scaled(-2.0, odd_2, even_2),
        scaled(-4.0, odd_2, f.sub(d)),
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
        a.add(even_1).add(even_2),
        scaled(2.0, odd_2, odd_1),
        scaled(4.0, even_2, even_1),
        scaled(8.0, odd_2, odd_1).add(f),
    ])
}

/// The first point is the first tap as it is, and the last point the last.
#[inline(always)]
pub(super) fn taps<V: Simd, const N: usize>([a, b, c]: [V; 3]) -> [V; N] {
    let at_1 = V::splat(if N == 4 { 0.5 } else { -1.0 / 6.0 });
    let (plus, minus) = (a.add(c).add(b).mul(at_1), a.add(c).sub(b).mul(at_1));
    if N == 4 {
        return resized([a, plus, minus, c]);
    }
    let (even, at_2) = (scaled(4.0, c, a), V::splat(1.0 / 24.0));
    resized([a, plus, minus, scaled(2.0, b, even).mul(at_2), scaled(-2.0, b, even).mul(at_2), c])
}
