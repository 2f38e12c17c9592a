//! Winograd's transforms in one dimension, for three taps and `N - 2` outputs from `N` inputs.
//!
//! They evaluate and interpolate polynomials at 0, 1, -1 and infinity, and for `N = 6` at 2 and -2 too.

use crate::matrix::Matrix;
use crate::simd::{Simd, vectorised};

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
        scaled(4.0, a.sub(c), even_2),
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

#[inline(always)]
fn taps<V: Simd, const N: usize>([a, b, c]: [V; 3]) -> [V; N] {
    let at_1 = V::splat(if N == 4 { 0.5 } else { -1.0 / 6.0 });
    let (plus, minus) = (a.add(c).add(b).mul(at_1), a.add(c).sub(b).mul(at_1));
    if N == 4 {
        return resized([a, plus, minus, c]);
    }
    let (even, at_2) = (scaled(4.0, c, a), V::splat(1.0 / 24.0));
    resized([
        a.mul(V::splat(0.25)),
        plus,
        minus,
        scaled(2.0, b, even).mul(at_2),
        scaled(-2.0, b, even).mul(at_2),
        c,
    ])
}

/// The transpose of [`output`], for four outputs.
#[inline(always)]
pub(super) fn output_transposed<V: Simd>([a, b, c, d]: [V; 4]) -> [V; 6] {
    let (even_1, odd_1, even_2, odd_2) = (a.add(c), b.add(d), scaled(4.0, c, a), scaled(4.0, d, b));
    [a, even_1.add(odd_1), even_1.sub(odd_1), scaled(2.0, odd_2, even_2), scaled(-2.0, odd_2, even_2), d]
}

/// The transpose of [`taps`], for six points.
#[inline(always)]
pub(super) fn taps_transposed<V: Simd>([a, b, c, d, e, f]: [V; 6]) -> [V; 3] {
    let (even_1, even_2) = (b.add(c).mul(V::splat(-1.0 / 6.0)), d.add(e));
    [
        scaled(0.25, a, scaled(1.0 / 24.0, even_2, even_1)),
        scaled(1.0 / 12.0, d.sub(e), c.sub(b).mul(V::splat(1.0 / 6.0))),
        scaled(1.0 / 6.0, even_2, even_1).add(f),
    ]
}

/// Applies a transform across a square and then down it. `read` and `write` take the line first.
#[inline(always)]
pub(super) fn both_ways<V: Simd, const FROM: usize, const TO: usize>(
    read: impl Fn(usize, usize) -> V,
    one_way: impl Fn([V; FROM]) -> [V; TO],
    write: impl Fn(usize, usize, V),
) {
    let (mut lines, mut values) = ([[V::zero(); TO]; FROM], [V::zero(); FROM]);
    for y in 0..FROM {
        for x in 0..FROM {
            values[x] = read(y, x);
        }
        lines[y] = one_way(values);
    }
    for x in 0..TO {
        for y in 0..FROM {
            values[y] = lines[y][x];
        }
        let column = one_way(values);
        for y in 0..TO {
            write(y, x, column[y]);
        }
    }
}

/// Turns nine rows for each of some input channels into a row for each at every point of a panel of this depth.
///
/// # Safety
/// Both are dense and valid for that, and have the same width, a whole number of vectors.
pub(crate) unsafe fn weights<V: Simd, const N: usize>(
    from: Matrix,
    [channels, depth]: [usize; 2],
    to: Matrix,
) {
    vectorised!(V, {
        for channel in 0..channels {
            for at in (0..to.row as usize).step_by(V::LANES) {
                let mut columns = [[V::zero(); N]; 3];
                for (x, column) in columns.iter_mut().enumerate() {
                    let [a, b, c] = [0, 3, 6].map(|tap| from.in_row(channel * 9 + tap + x, at));
                    *column = taps([V::load(a), V::load(b), V::load(c)]);
                }
                for y in 0..N {
                    let line: [V; N] = taps([columns[0][y], columns[1][y], columns[2][y]]);
                    for (x, value) in line.into_iter().enumerate() {
                        value.store(to.in_row((y * N + x) * depth + channel, at));
                    }
                }
            }
        }
    });
}
