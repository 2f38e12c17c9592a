//! A vector times a matrix that is read once, in place, at the speed of memory.

use crate::matrix::Matrix;
use crate::nest::{Address, pieces};
use crate::simd::{Simd, for_vectors, vectorised};

/// Lines of the matrix that are read side by side.
const STREAMS: usize = 8;

/// Adds `vector * matrix` to `sums`, for a matrix of `[depth, columns]`.
///
/// # Safety
/// All three are valid for that size. The vector and the sums are contiguous, and so is one axis of the matrix.
pub(crate) unsafe fn add_product<V: Simd>(
    vector: *mut f32,
    matrix: Matrix,
    size: [usize; 2],
    sums: *mut f32,
) {
    let [depth, columns] = size;
    vectorised!(V, {
        if matrix.column == 1 || (matrix.row != 1 && depth > 1) {
            for (row, count) in pieces(0..depth, STREAMS) {
                if count == STREAMS {
                    add_rows::<V, STREAMS>(vector.at(row), matrix.from(row, 0), columns, sums);
                } else {
                    for row in row..depth {
                        add_rows::<V, 1>(vector.at(row), matrix.from(row, 0), columns, sums);
                    }
                }
            }
        } else {
            for (column, count) in pieces(0..columns, STREAMS) {
                if count == STREAMS {
                    add_dots::<V, STREAMS>(vector, matrix.from(0, column), depth, sums.at(column));
                } else {
                    for column in column..columns {
                        add_dots::<V, 1>(vector, matrix.from(0, column), depth, sums.at(column));
                    }
                }
            }
        }
    });
}

#[inline(always)]
unsafe fn add_rows<V: Simd, const N: usize>(
    vector: *mut f32,
    matrix: Matrix,
    columns: usize,
    sums: *mut f32,
) {
    let mut factors = [V::zero(); N];
    for (row, factor) in factors.iter_mut().enumerate() {
        *factor = V::broadcast(vector.at(row));
    }
    for_vectors!(V, columns, |at, count| {
        let mut sum = V::load_up_to(sums.at(at), count);
        for (row, factor) in factors.iter().enumerate() {
            V::prefetch(matrix.in_row(row + N, at));
            sum = factor.mul_add(V::load_up_to(matrix.in_row(row, at), count), sum);
        }
        sum.store_up_to(sums.at(at), count);
    });
}

#[inline(always)]
unsafe fn add_dots<V: Simd, const N: usize>(vector: *mut f32, matrix: Matrix, depth: usize, sums: *mut f32) {
    let (lines, mut dots) = (matrix.transposed(), [V::zero(); N]);
    for_vectors!(V, depth, |at, count| {
        let factor = V::load_up_to(vector.at(at), count);
        for (line, dot) in dots.iter_mut().enumerate() {
            V::prefetch(lines.in_row(line + N, at));
            *dot = factor.mul_add(V::load_up_to(lines.in_row(line, at), count), *dot);
        }
    });
    for (line, dot) in dots.iter().enumerate() {
        sums.at(line).write_unaligned(sums.at(line).read_unaligned() + dot.sum());
    }
}
