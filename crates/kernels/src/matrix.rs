//! Strided matrices in memory, and moving elements between them.

use crate::address::Address;
use crate::nest::{Axis, Cursor};
use crate::simd::{Simd, for_vectors, vectorised};

/// A matrix's first element and strides. Its size travels separately.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<T = f32> {
    pub(crate) start: *mut T,
    pub(crate) row: isize,
    pub(crate) column: isize,
}

impl<T> Matrix<T> {
    #[inline(always)]
    pub(crate) fn new(start: *mut T, [row, column]: [isize; 2]) -> Self {
        Self { start, row, column }
    }

    /// Contiguous rows, `width` apart.
    #[inline(always)]
    pub(crate) fn dense(start: *mut T, width: usize) -> Self {
        Self { start, row: width as isize, column: 1 }
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.step(row, self.row).step(column, self.column)
    }

    /// Like `at`, for a matrix whose rows are known to be contiguous.
    #[inline(always)]
    pub(crate) fn in_row(&self, row: usize, column: usize) -> *mut T {
        self.start.step(row, self.row).at(column)
    }

    /// Like `from`, for a matrix whose rows are known to be contiguous.
    #[inline(always)]
    pub(crate) fn corner(&self, row: usize, column: usize) -> Self {
        Self { start: self.in_row(row, column), ..*self }
    }

    #[inline(always)]
    pub(crate) fn from(&self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..*self }
    }

    #[inline(always)]
    pub(crate) fn transposed(&self) -> Self {
        Self { start: self.start, row: self.column, column: self.row }
    }

    #[inline(always)]
    pub(crate) fn cast<U>(&self) -> Matrix<U> {
        Matrix { start: self.start.cast(), row: self.row, column: self.column }
    }
}

/// A matrix in each of a kernel's operands.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    origin: &'a Cursor,
    rows: &'a Axis,
    columns: &'a Axis,
    first: [usize; 2],
}

impl<'a> Site<'a> {
    #[inline(always)]
    pub(crate) fn new(origin: &'a Cursor, rows: &'a Axis, columns: &'a Axis) -> Self {
        Self { origin, rows, columns, first: [0, 0] }
    }

    #[inline(always)]
    pub(crate) fn from(&self, row: usize, column: usize) -> Self {
        Self { first: [self.first[0] + row, self.first[1] + column], ..*self }
    }

    #[inline(always)]
    pub(crate) fn matrix<T>(&self, slot: usize) -> Matrix<T> {
        let strides = [self.rows, self.columns].map(|axis| axis.steps[slot] >> size_of::<T>().ilog2());
        Matrix::new(self.origin.0[slot].cast(), strides).from(self.first[0], self.first[1])
    }
}

/// Copies 4-byte elements bit for bit, by whichever method suits the strides.
///
/// # Safety
/// Both matrices are valid for `size`, and are disjoint or the same.
pub(crate) unsafe fn copy_matrix<V: Simd>(from: Matrix, to: Matrix, size: [usize; 2]) {
    let [rows, columns] = size;
    if to.column != 1 && to.row == 1 {
        return copy_matrix::<V>(from.transposed(), to.transposed(), [columns, rows]);
    }
    vectorised!(V, {
        if to.column == 1 && from.column == 1 {
            for row in 0..rows {
                for_vectors!(V, columns, |at, count| {
                    V::load_up_to(from.in_row(row, at), count).store_up_to(to.in_row(row, at), count);
                });
            }
        } else if to.column == 1 && from.column == 0 {
            for row in 0..rows {
                for_vectors!(V, columns, |at, count| {
                    V::broadcast(from.at(row, 0)).store_up_to(to.in_row(row, at), count);
                });
            }
        } else if to.column == 1 && from.row == 1 && rows >= 8 && columns >= 8 {
            // The last block each way steps back to overlap its neighbour.
            for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
                for column in (0..columns).step_by(8).map(|column| column.min(columns - 8)) {
                    V::transpose8(from.at(row, column), from.column, to.in_row(row, column), to.row);
                }
            }
        } else {
            convert_matrix(from.cast::<u32>(), to.cast(), size, |bits| bits);
        }
    });
}

/// Converts one element at a time.
///
/// # Safety
/// As for [`copy_matrix`].
#[inline(always)]
pub(crate) unsafe fn convert_matrix<A, B>(
    from: Matrix<A>,
    to: Matrix<B>,
    [rows, columns]: [usize; 2],
    convert: impl Fn(A) -> B,
) {
    for row in 0..rows {
        if from.column == 1 && to.column == 1 {
            // The same loop as below, but one that the compiler can vectorise.
            for column in 0..columns {
                to.in_row(row, column).write_unaligned(convert(from.in_row(row, column).read_unaligned()));
            }
        } else {
            for column in 0..columns {
                to.at(row, column).write_unaligned(convert(from.at(row, column).read_unaligned()));
            }
        }
    }
}

/// Copies floats into rows of `to`, and pads each with zeros to a whole number of vectors.
///
/// # Safety
/// As for [`copy_matrix`], padding included; `to` has contiguous rows.
#[inline(always)]
pub(crate) unsafe fn copy_padded<V: Simd>(from: Matrix, to: Matrix, size: [usize; 2]) {
    zero_padding::<V>(to, size);
    copy_matrix::<V>(from, to, size);
}

/// Zeroes the last vector of each row, if the row fills it only in part.
///
/// # Safety
/// As for [`copy_padded`].
#[inline(always)]
pub(crate) unsafe fn zero_padding<V: Simd>(to: Matrix, [rows, columns]: [usize; 2]) {
    if !columns.is_multiple_of(V::LANES) {
        vectorised!(V, {
            for row in 0..rows {
                V::zero().store(to.in_row(row, columns - columns % V::LANES));
            }
        });
    }
}

impl Matrix {
    /// `count` floats from a column on, of a first row that is contiguous or all one value.
    ///
    /// # Safety
    /// The row has them.
    #[inline(always)]
    pub(crate) unsafe fn vector<V: Simd>(&self, column: usize, count: usize) -> V {
        if self.column == 0 { V::broadcast(self.start) } else { V::load_up_to(self.in_row(0, column), count) }
    }
}
