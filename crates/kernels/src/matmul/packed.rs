//! Matmul by weights that were packed ahead.

use super::Shape;
use crate::Machine;
use crate::gemm::{Product, Split, TILE_ROWS};
use crate::kernel::Tasks;
use crate::nest::{Address, Cursor, Cut, volume};
use crate::simd::Simd;

pub(super) struct Packed {
    shape: Shape,
    rows: Cut,
    split: Split,
}

impl Packed {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        let mut split = Split::new(shape.size(), false, machine);
        let rows = Cut::new(shape.rows.len, TILE_ROWS, split.blocks);
        split.blocks = rows.parts;
        Self { shape, rows, split }
    }

    pub(super) fn threads(&self) -> usize {
        self.split.threads
    }
}

impl Tasks for Packed {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.split.tasks()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let Self { shape, split, .. } = self;
        let (product, task) = (origin.within(&shape.batch, task / split.tasks()), task % split.tasks());
        let (a, b, site) = shape.operands(&product);
        let (block, columns) = split.task(task);
        let rows = self.rows.part(block);
        let ahead = &mut split.lookahead(task, b.start, rows.len());
        let product =
            Product::new(a.from(rows.start, 0), b.start.at(columns.start * shape.depth), shape.depth);
        Product { width: Some(split.panel), ..product }.finish::<V>(
            [rows.len(), columns.len()],
            &shape.finish,
            site.from(rows.start, columns.start),
            ahead,
        );
    }
}
