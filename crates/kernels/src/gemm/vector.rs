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
        if right.column == 1 && columns == 2 * V::LANES {
            add_panel::<V, R, 2, T>(left, (right, zeros), depth, sums);
        } else if const { V::TILE_VECTORS == 4 } && right.column == 1 && columns == V::PANEL {
            add_panel::<V, R, 4, T>(left, (right, zeros), depth, sums);
        } else if right.column == 1 || (right.row != 1 && depth > 1) {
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

/// Adds multiples of all the lines of a panel of `C` vectors. So few sums would wait for each other in memory.
#[inline(always)]
unsafe fn add_panel<V: Simd, const R: usize, const C: usize, T: WeightElement>(
    left: Matrix,
    (lines, zeros): (Matrix<T>, Matrix),
    depth: usize,
    sums: Matrix,
) {
    let (mut parts, mut own_zeros, apart) = ([[[V::zero(); C]; R]; STREAMS], [V::zero(); C], depth / STREAMS);
    for vector in 0..if T::IS_INTEGER { C } else { 0 } {
        own_zeros[vector] = zeros.vector(vector * V::LANES, V::LANES);
    }
    macro_rules! add_line {
        ($part:expr, $line:expr) => {
            for_tile!($part, |sum, row, vector| {
                let weights = centred(lines.in_row($line, vector * V::LANES), V::LANES, own_zeros[vector]);
                *sum = V::broadcast(left.in_row(row, $line)).mul_add(weights, *sum);
            })
        };
    }
    for line in 0..apart {
        for stream in 0..STREAMS {
            add_line!(parts[stream / R], line + stream * apart);
        }
    }
    for line in apart * STREAMS..depth {
        add_line!(parts[0], line);
    }
    for part in 0..STREAMS / R {
        for_tile!(parts[part], |sum, row, vector| {
            let to = sums.in_row(row, vector * V::LANES);
            V::load(to).add(*sum).store(to);
        });
    }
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
