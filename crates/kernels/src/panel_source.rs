//! Where a task gets its panels of weights: packed ahead of time, widened into scratch, or gathered into scratch.

use core::ops::Range;

use tensor::DType;

use crate::address::Address;
use crate::element::{Convert, WeightElement, with_narrow};
use crate::error::{Result, ensure, require_strides};
use crate::gemm::{Prefetcher, Size, Split};
use crate::matrix::Matrix;
use crate::nest::{Cursor, WEIGHTS, chunks};
use crate::simd::{Simd, for_vectors, vectorised};
use crate::{Machine, View, WeightFormat};

/// The slot of the weights' zero points, if they have any.
pub(crate) const ZEROS: usize = WEIGHTS + 1;

/// What is subtracted from each column of integer weights.
#[derive(Clone, Copy)]
pub(crate) struct ZeroPoints {
    /// Between columns, if there are zero points at all.
    stride: Option<isize>,
    /// Whether they have the type of the weights. If not, they are `f32`.
    are_narrow: bool,
}

impl ZeroPoints {
    pub(crate) fn new(zeros: Option<&View>, weights: &View, columns: usize) -> Result<Self> {
        let element = weights.element;
        ensure!(element == DType::F32 || element.is_narrow(), "weights cannot hold {element:?}");
        let Some(zeros) = zeros else { return Ok(Self { stride: None, are_narrow: false }) };
        ensure!(!element.is_float(), "weights of {element:?} have no zero point");
        zeros.check_floats("a zero point", 0)?;
        let stride = zeros.broadcast(&[columns])?.strides[0];
        require_strides(matches!(stride, 0 | 1), "zero points must be contiguous")?;
        Ok(Self { stride: Some(stride), are_narrow: false })
    }

    /// Zero points that have the type of their weights, and are contiguous or all the same.
    pub(crate) fn narrow(stride: isize) -> Self {
        Self { stride: Some(stride), are_narrow: true }
    }

    /// The zero points of `count` columns.
    ///
    /// # Safety
    /// The weights hold `T`, and have those columns.
    #[inline(always)]
    unsafe fn vector<V: Simd, T: WeightElement>(self, origin: &Cursor, column: usize, count: usize) -> V {
        let narrow = origin.0[ZEROS].cast::<T>();
        match (self.are_narrow, self.stride) {
            (true, Some(1)) => T::load_up_to(narrow.at(column), count),
            (true, _) => V::splat(narrow.read_unaligned().widen()),
            (false, _) => self.row(origin, column).vector(0, count),
        }
    }

    /// The slot after those of the weights.
    pub(crate) fn next_slot(self) -> usize {
        ZEROS + usize::from(self.stride.is_some())
    }

    /// A row with the zero points from a column on.
    #[inline(always)]
    pub(crate) fn row(self, origin: &Cursor, column: usize) -> Matrix {
        match self.stride {
            Some(stride) => Matrix::new(origin.floats(ZEROS), [0, stride]).from(0, column),
            None => no_zeros(),
        }
    }
}

#[inline(always)]
pub(crate) fn no_zeros() -> Matrix {
    static ZERO: f32 = 0.0;
    Matrix::new((&raw const ZERO).cast_mut(), [0, 0])
}

pub(crate) struct PanelSource {
    pub(crate) format: WeightFormat,
    pub(crate) is_packed: bool,
    pub(crate) zeros: ZeroPoints,
}

impl PanelSource {
    /// Whether panels are made in scratch, by each task that needs them.
    pub(crate) fn is_staged(&self) -> bool {
        !self.is_packed || self.format.element() != DType::F32
    }

    /// The floats of scratch for this many columns.
    pub(crate) fn scratch(&self, columns: usize) -> usize {
        if self.is_staged() { self.format.floats_of(columns) } else { 0 }
    }

    pub(crate) fn split(&self, size: Size, wide: bool, machine: &Machine) -> Split {
        if self.is_staged() { Split::staged(size, machine) } else { Split::new(size, wide, machine) }
    }

    /// Fetches the panels of the next task during a task of this many rows.
    pub(crate) fn prefetcher(
        &self,
        origin: &Cursor,
        matrix: usize,
        split: &Split,
        task: usize,
        rows: usize,
    ) -> Prefetcher {
        // Of weights that are packed for Winograd's method, the direct one reads only a few rows.
        match self.is_packed && self.format.winograd_side().is_none() {
            true => split.prefetcher(task, self.stored(origin, matrix), self.format.element().size(), rows),
            false => Prefetcher::idle(origin.floats(WEIGHTS)),
        }
    }

    /// Where a packed matrix lies.
    fn stored(&self, origin: &Cursor, matrix: usize) -> *mut u8 {
        origin.0[WEIGHTS].at(matrix * self.format.matrix_floats() * self.format.element().size())
    }

    /// The panels of some columns of a matrix.
    ///
    /// # Safety
    /// The operands at `origin` are those that it was planned for, the columns start with a panel, and the
    /// scratch has room for them.
    #[inline(always)]
    pub(crate) unsafe fn panels<V: Simd>(
        &self,
        origin: &Cursor,
        matrix: usize,
        columns: Range<usize>,
        scratch: *mut f32,
    ) -> *mut f32 {
        let first = columns.start * self.format.panel_rows();
        if !self.is_packed {
            self.format.gather::<V>(origin.0[WEIGHTS], matrix, columns, scratch.cast());
            return scratch;
        }
        let (stored, channel) = (self.stored(origin, matrix), matrix * self.format.columns() + columns.start);
        with_narrow!(
            self.format.element(),
            T => self.widen::<V, T>(stored.cast::<T>().at(first), origin, channel..channel + columns.len(), scratch),
            return stored.cast::<f32>().at(first)
        );
        scratch
    }

    unsafe fn widen<V: Simd, T: WeightElement>(
        &self,
        from: *mut T,
        origin: &Cursor,
        channels: Range<usize>,
        to: *mut f32,
    ) {
        const ROWS_AT_ONCE: usize = 32;
        let depth = self.format.panel_rows();
        vectorised!(V, {
            for (column, len) in chunks(0..channels.len(), self.format.panel()) {
                let width = len.next_multiple_of(V::LANES);
                for (row, rows) in chunks(0..depth, ROWS_AT_ONCE) {
                    for_vectors!(V, len, |at, count| {
                        let (zero, first) = (
                            self.zeros.vector::<V, T>(origin, channels.start + column + at, count),
                            column * depth + at,
                        );
                        for row in row..row + rows {
                            let value = T::load::<V>(from.at(first + row * width));
                            if T::IS_INTEGER { value.sub(zero) } else { value }
                                .store(to.at(first + row * width));
                        }
                    });
                }
            }
        });
    }
}
