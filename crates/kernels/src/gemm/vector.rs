//! One or two rows times a matrix that is read once, in place, at the speed of memory.

use crate::element::WeightElement;
use crate::matrix::Matrix;

use crate::simd::{Simd, for_tile, for_vectors, vectorised};

/// The matrix is read at this many places at once. Memory serves a few long streams that are far apart a
/// third faster than one, or than neighbouring lines side by side, and prefetch instructions only slow it.
const STREAMS: usize = 4;

/// Adds `left * (right - zeros)` to `sums`, for `R` rows and a `right` of `[depth, columns]`.
///
/// # Safety
/// All are valid for that size. `left` and `sums` have contiguous rows, and `right` a contiguous axis.
pub(crate) unsafe fn add_product<V: Simd, const R: usize, T: WeightElement>(
    left: Matrix,
    (right, zeros): (Matrix<T>, Matrix),
    size: [usize; 2],
    sums: Matrix,
) {
    let [depth, columns] = size;
    vectorised!(V, {
        if right.column == 1 || (right.row != 1 && depth > 1) {
            let apart = depth / STREAMS;
            for row in 0..apart {
                add_rows::<V, R, STREAMS, T>(
                    left.corner(0, row),
                    (right.from(row, 0), zeros),
                    apart,
                    columns,
                    sums,
                );
            }
            for row in apart * STREAMS..depth {
                add_rows::<V, R, 1, T>(left.corner(0, row), (right.from(row, 0), zeros), 0, columns, sums);
            }
        } else {
            let (apart, lines) = (columns / STREAMS, right.transposed());
            for column in 0..apart {
                add_dots::<V, R, STREAMS, T>(
                    left,
                    (lines.from(column, 0), zeros.from(0, column)),
                    apart,
                    depth,
                    sums.corner(0, column),
                );
            }
            for column in apart * STREAMS..columns {
                add_dots::<V, R, 1, T>(
                    left,
                    (lines.from(column, 0), zeros.from(0, column)),
                    0,
                    depth,
                    sums.corner(0, column),
                );
            }
        }
    });
}

#[inline(always)]
unsafe fn centred<V: Simd, T: WeightElement>(from: *mut T, count: usize, zero: V) -> V {
    let value = T::load_up_to::<V>(from, count);
    if T::IS_INTEGER { value.sub(zero) } else { value }
}

/// Adds multiples of `N` lines, which are `apart` lines apart.
#[inline(always)]
unsafe fn add_rows<V: Simd, const R: usize, const N: usize, T: WeightElement>(
    left: Matrix,
    (lines, zeros): (Matrix<T>, Matrix),
    apart: usize,
    len: usize,
    sums: Matrix,
) {
    let mut factors = [[V::zero(); N]; R];
    for_tile!(factors, |factor, row, line| *factor = V::broadcast(left.in_row(row, line * apart)));
    for_vectors!(V, len, |at, count| {
        let zero = if T::IS_INTEGER { zeros.vector(at, count) } else { V::zero() };
        for row in 0..R {
            let mut sum = V::load_up_to(sums.in_row(row, at), count);
            for line in 0..N {
                sum = factors[row][line].mul_add(centred(lines.in_row(line * apart, at), count, zero), sum);
            }
            sum.store_up_to(sums.in_row(row, at), count);
        }
    });
}

/// Adds the dot products with `N` lines, which are `apart` lines apart.
#[inline(always)]
unsafe fn add_dots<V: Simd, const R: usize, const N: usize, T: WeightElement>(
    left: Matrix,
    (lines, zeros): (Matrix<T>, Matrix),
    apart: usize,
    len: usize,
    sums: Matrix,
) {
    let (mut dots, mut own_zeros) = ([[V::zero(); N]; R], [V::zero(); N]);
    for line in 0..if T::IS_INTEGER { N } else { 0 } {
        own_zeros[line] = V::broadcast(zeros.at(0, line * apart));
    }
    for_vectors!(V, len, |at, count| {
        for_tile!(dots, |dot, row, line| {
            let factor = V::load_up_to(left.in_row(row, at), count);
            *dot = factor.mul_add(centred(lines.in_row(line * apart, at), count, own_zeros[line]), *dot);
        });
    });
    for_tile!(dots, |dot, row, line| {
        let sum = sums.in_row(row, line * apart);
        sum.write_unaligned(sum.read_unaligned() + dot.sum());
    });
}
