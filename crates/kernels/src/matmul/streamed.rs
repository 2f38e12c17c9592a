//! Matmul of very few rows, which reads `b` once, packed or as it is, and is as fast as memory.

use core::ops::Range;

use super::shape::{FEW_ROWS, Shape};
use crate::address::Address;
use crate::element::{WeightElement, with_narrow};
use crate::gemm::vector::add_product;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, copy_matrix};
use crate::nest::{Cursor, Partition, chunks, volume};
use crate::simd::{LINE, Simd, for_vectors, vectorised};

/// The most columns whose sums a task holds.
const COLUMNS: usize = 4096;
/// The most of a strided row of `a` that is made contiguous at once.
const GATHERED: usize = 1024;

impl Shape {
    fn streaming_scratch(&self, columns: usize) -> usize {
        self.rows.len * (columns + if self.a_step == 1 { 0 } else { self.depth.min(GATHERED) })
    }

    /// Sums over part of the depth, into dense rows at the start of the scratch.
    unsafe fn stream<V: Simd>(&self, product: &Cursor, part: [Range<usize>; 2], scratch: *mut f32) {
        with_narrow!(
            self.b_element,
            T => self.stream_as::<V, T>(product, part, scratch),
            self.stream_as::<V, f32>(product, part, scratch)
        );
    }

    unsafe fn stream_as<V: Simd, T: WeightElement>(
        &self,
        product: &Cursor,
        [depths, columns]: [Range<usize>; 2],
        scratch: *mut f32,
    ) {
        let (a, b, _) = self.operands(product);
        // Each panel of a packed `b` is a narrow matrix with contiguous rows.
        let b_from = |column: usize, width: usize| match self.b_panel {
            Some(_) => {
                Matrix::dense(b.start.cast::<T>().at(column * self.depth), width.next_multiple_of(V::LANES))
            }
            None => b.cast::<T>().from(0, column),
        };
        let width = columns.len();
        let (rows, sums) = (self.rows.len, Matrix::dense(scratch, width));
        scratch.cast::<u8>().write_bytes(0, rows * width * 4);
        for (first, depth) in chunks(depths, if a.column == 1 { self.depth } else { GATHERED }) {
            let mut left = a.from(0, first);
            if a.column != 1 {
                left = Matrix::dense(sums.in_row(rows, 0), depth);
                copy_matrix::<V>(a.from(0, first), left, [rows, depth]);
            }
            let add_product = if rows == 1 { add_product::<V, 1, T> } else { add_product::<V, FEW_ROWS, T> };
            for (column, width) in chunks(columns.clone(), self.b_panel.unwrap_or(width)) {
                let right = (b_from(column, width).from(first, 0), self.zeros.row(product, column));
                add_product(left, right, [depth, width], sums.corner(0, column - columns.start));
            }
        }
    }
}

/// Each task has some of the columns.
pub(super) struct ByColumns {
    shape: Shape,
    columns: Partition,
}

impl ByColumns {
    pub(super) fn new(shape: Shape, tasks_per_product: usize, threads: usize) -> Self {
        // Memory is fastest on long runs, so there are few tasks, and fewest if they cut across rows.
        let parts = tasks_per_product.min(if shape.b_strides[1] == 1 && shape.b_panel.is_none() {
            threads
        } else {
            4 * threads
        });
        let parts = parts.max(shape.columns.len.div_ceil(COLUMNS));
        let parts = if parts > 1 { parts.next_multiple_of(threads) } else { 1 };
        Self { columns: Partition::new(shape.columns.len, shape.b_panel.unwrap_or(LINE), parts), shape }
    }
}

impl Tasks for ByColumns {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.columns.parts
    }

    fn scratch(&self) -> usize {
        self.shape.streaming_scratch(self.columns.longest())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (shape, parts) = (&self.shape, self.columns.parts);
        let (product, columns) = (origin.within(&shape.batch, task / parts), self.columns.part(task % parts));
        let ((.., site), width) = (shape.operands(&product), columns.len());
        shape.stream::<V>(&product, [0..shape.depth, columns.clone()], scratch);
        shape.finish.run::<V>(
            Matrix::dense(scratch, width),
            site.from(0, columns.start),
            [shape.rows.len, width],
        );
    }
}

/// Each task has some of the depth, so that it reads whole rows of `b`.
pub(super) struct ByDepth {
    shape: Shape,
    depths: Partition,
}

impl ByDepth {
    pub(super) fn pays(shape: &Shape, threads: usize) -> bool {
        let short_rows = shape.b_panel.is_none() && shape.b_strides[1] == 1 && shape.columns.len <= COLUMNS;
        threads > 1 && short_rows && volume(&shape.batch) == 1 && shape.depth >= 32 * threads
    }

    pub(super) fn new(shape: Shape, threads: usize) -> Self {
        Self { depths: Partition::new(shape.depth, 4, threads), shape }
    }
}

impl Tasks for ByDepth {
    const HAS_PARTIAL_RESULTS: bool = true;

    fn count(&self) -> usize {
        self.depths.parts
    }

    fn scratch(&self) -> usize {
        self.shape.streaming_scratch(self.shape.columns.len)
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        self.shape.stream::<V>(origin, [self.depths.part(task), 0..self.shape.columns.len], scratch);
    }

    unsafe fn merge<V: Simd>(&self, origin: &Cursor, parts: Matrix) {
        let (shape, size) = (&self.shape, [self.shape.rows.len, self.shape.columns.len]);
        vectorised!(V, {
            for part in 1..self.depths.parts {
                for_vectors!(V, size[0] * size[1], |at, count| {
                    let (total, more) = (parts.in_row(0, at), parts.in_row(part, at));
                    V::load_up_to(total, count).add(V::load_up_to(more, count)).store_up_to(total, count);
                });
            }
        });
        shape.finish.run::<V>(Matrix::dense(parts.start, size[1]), shape.operands(origin).2, size);
    }
}
