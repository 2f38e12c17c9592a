//! Matmul by weights that were packed ahead.

use super::shape::Shape;
use crate::Machine;
use crate::gemm::{Product, Split, TILE_ROWS};
use crate::kernel::Tasks;
use crate::nest::{Cursor, Partition, volume};
use crate::panel_source::PanelSource;
use crate::simd::Simd;

pub(super) struct Packed {
    shape: Shape,
    weights: PanelSource,
    rows: Partition,
    split: Split,
}

impl Packed {
    pub(super) fn new(shape: Shape, weights: PanelSource, machine: &Machine) -> Self {
        let mut split = weights.split(shape.size(), false, machine);
        let rows = Partition::new(shape.rows.len, TILE_ROWS, split.blocks);
        split.blocks = rows.parts;
        Self { shape, weights, rows, split }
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
        self.weights.scratch(self.split.widest())
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Self { shape, weights, split, .. } = self;
        let (product, task) = (origin.within(&shape.batch, task / split.tasks()), task % split.tasks());
        let (a, _, site) = shape.operands(&product);
        let (block, columns) = split.task(task);
        let rows = self.rows.part(block);
        let ahead = &mut weights.prefetcher(&product, 0, split, task, rows.len());
        let panels = weights.panels::<V>(&product, 0, columns.clone(), scratch);
        let product = Product::new(a.from(rows.start, 0), panels, shape.depth);
        Product { width: Some(split.panel), ..product }.finish::<V>(
            [rows.len(), columns.len()],
            &shape.finish,
            site.from(rows.start, columns.start),
            ahead,
        );
    }
}
