//! Matmul by weights that were packed ahead.

use super::Shape;
use crate::Machine;
use crate::gemm::{Product, Split, TILE_ROWS};
use crate::kernel::Tasks;
use crate::nest::{Cursor, Cut, volume};
use crate::simd::Simd;
use crate::supply::Supply;

pub(super) struct Packed {
    shape: Shape,
    supply: Supply,
    rows: Cut,
    split: Split,
}

impl Packed {
    pub(super) fn new(shape: Shape, supply: Supply, machine: &Machine) -> Self {
        let mut split = supply.split(shape.size(), false, machine);
        let rows = Cut::new(shape.rows.len, TILE_ROWS, split.blocks);
        split.blocks = rows.parts;
        Self { shape, supply, rows, split }
    }

    pub(super) fn threads(&self) -> usize {
        self.split.threads
    }
}

impl Tasks for Packed {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.split.tasks()
    }

    fn scratch(&self) -> usize {
        self.supply.scratch(self.split.widest())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Self { shape, supply, split, .. } = self;
        let (product, task) = (origin.within(&shape.batch, task / split.tasks()), task % split.tasks());
        let (a, _, site) = shape.operands(&product);
        let (block, columns) = split.task(task);
        let rows = self.rows.part(block);
        let ahead = &mut supply.lookahead(&product, 0, split, task, rows.len());
        let panels = supply.panels::<V>(&product, 0, columns.clone(), scratch);
        let product = Product::new(a.from(rows.start, 0), panels, shape.depth);
        Product { width: Some(split.panel), ..product }.finish::<V>(
            [rows.len(), columns.len()],
            &shape.finish,
            site.from(rows.start, columns.start),
            ahead,
        );
    }
}
