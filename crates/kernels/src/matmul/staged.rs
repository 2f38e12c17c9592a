//! Matmul by a run-time operand, which is packed into scratch part of a panel at a time.

use super::shape::Shape;
use crate::Machine;
use crate::address::Address;
use crate::gemm::{Prefetcher, Product, TILE_ROWS};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, copy_padded};
use crate::nest::{Cursor, Partition, chunks, volume};
use crate::simd::Simd;

pub(super) struct Staged {
    shape: Shape,
    rows: Partition,
    columns: Partition,
    depths: Partition,
    panel: usize,
}

impl Staged {
    /// The most floats of a staged panel, and of its sums.
    const FLOATS: usize = 4096;

    pub(super) fn new(shape: Shape, tasks_per_product: usize, machine: &Machine) -> Self {
        let panel = machine.level.panel();
        let rows = Partition::at_most(shape.rows.len, TILE_ROWS, Self::FLOATS / panel);
        let columns = Partition::new(shape.columns.len, panel, tasks_per_product.div_ceil(rows.parts.max(1)));
        let depths = Partition::at_most(shape.depth.max(1), 8, Self::FLOATS / panel);
        Self { shape, rows, columns, depths, panel }
    }
}

impl Tasks for Staged {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.rows.parts * self.columns.parts
    }

    fn scratch(&self) -> usize {
        self.panel * (self.depths.longest() + if self.depths.parts > 1 { self.rows.longest() } else { 0 })
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let shape = &self.shape;
        let (block, columns) = (task / self.columns.parts, self.columns.part(task % self.columns.parts));
        let (product, rows) =
            (origin.within(&shape.batch, block / self.rows.parts), self.rows.part(block % self.rows.parts));
        let (a, b, site) = shape.operands(&product);
        let ahead = &mut Prefetcher::idle(scratch);
        for (column, width) in chunks(columns, V::PANEL) {
            let panel = Matrix::dense(scratch, width.next_multiple_of(V::LANES));
            let sums = Matrix { start: scratch.at(V::PANEL * self.depths.longest()), ..panel };
            let (site, size) = (site.from(rows.start, column), [rows.len(), width]);
            for part in 0..self.depths.parts {
                let depths = self.depths.part(part);
                let depth = depths.len().min(shape.depth);
                copy_padded::<V>(b.from(depths.start, column), panel, [depth, width]);
                let product = Product::new(a.from(rows.start, depths.start), scratch, depth);
                if self.depths.parts == 1 {
                    product.finish::<V>(size, &shape.finish, site, ahead);
                } else {
                    product.sum::<V>(size, sums, part > 0, ahead);
                }
            }
            if self.depths.parts > 1 {
                shape.finish.run::<V>(sums, site, size);
            }
        }
    }
}
