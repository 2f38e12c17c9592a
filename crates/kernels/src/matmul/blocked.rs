//! Matmul of large run-time operands, as in training.

use super::shape::Shape;
use crate::Machine;
use crate::gemm::{Blocks, pack_panels};
use crate::kernel::Tasks;
use crate::nest::{Cursor, volume};
use crate::simd::Simd;

pub(super) struct Blocked {
    shape: Shape,
    blocks: Blocks,
}

impl Blocked {
    /// Whether the operands of one product overflow the cache, so that their order of use matters.
    pub(super) fn pays(shape: &Shape, machine: &Machine) -> bool {
        (shape.rows.len + shape.columns.len).saturating_mul(shape.depth) > machine.cache_bytes / 8
    }

    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        Self { blocks: Blocks::new(shape.size(), shape.a_step != 1, false, machine), shape }
    }
}

impl Tasks for Blocked {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.blocks.tasks()
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Self { shape, blocks } = self;
        let (product, [rows, columns]) =
            (origin.within(&shape.batch, task / blocks.tasks()), blocks.task(task % blocks.tasks()));
        let (a, b, site) = shape.operands(&product);
        blocks.multiply::<V>(
            a.from(rows.start, 0),
            [rows.len(), columns.len()],
            |depths, panels| {
                pack_panels::<V>(b.from(depths.start, columns.start), [depths.len(), columns.len()], panels)
            },
            Some((&shape.finish, site.from(rows.start, columns.start))),
            scratch,
        );
    }
}
