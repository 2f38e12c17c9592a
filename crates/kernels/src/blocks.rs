//! Cuts an elementwise loop nest into matrices, and those into tasks.

use crate::Machine;
use crate::list::List;
use crate::matrix::Site;
use crate::nest::{Axis, Cursor, OUTPUT, Partition, chunks, in_memory_order, volume};

/// The side of the blocks in which a transposed operand is walked.
const TRANSPOSED_BLOCK: usize = 32;

pub(crate) struct Blocks {
    outer: List<Axis>,
    rows: Axis,
    columns: Axis,
    /// The size of a block, at most.
    size: [usize; 2],
    /// Over the blocks of all the matrices.
    pub(crate) tasks: Partition,
    pub(crate) threads: usize,
}

impl Blocks {
    /// `cycles` is the cost of a vector of elements.
    pub(crate) fn new(axes: List<Axis>, cycles: usize, machine: &Machine) -> Self {
        const ELEMENTS: usize = 3072;
        let cycles = volume(&axes) / machine.level.lanes() * cycles;
        let mut outer = in_memory_order(axes, OUTPUT);
        let columns = outer.pop().unwrap_or(Axis::ONCE);
        // An input that jumps along the columns is best read along the axis where it does not.
        let is_close = |step: isize| step.unsigned_abs() <= 8;
        let across =
            (1..columns.steps.len()).filter(|&slot| !is_close(columns.steps[slot])).find_map(|slot| {
                outer.iter().rposition(|axis| axis.steps[slot] != 0 && is_close(axis.steps[slot]))
            });
        let rows = across.or(outer.len().checked_sub(1)).map_or(Axis::ONCE, |axis| outer.remove(axis));
        let width = columns.len.clamp(1, if across.is_some() { TRANSPOSED_BLOCK } else { ELEMENTS });
        let size = [ELEMENTS / width, width];
        let blocks = volume(&outer) * rows.len.div_ceil(size[0]) * columns.len.div_ceil(width);
        let tasks = Partition::new(blocks, 1, machine.tasks_for(cycles));
        Self { outer, rows, columns, size, tasks, threads: machine.threads_for(cycles) }
    }

    /// Visits each block of a task with its size.
    pub(crate) fn visit(&self, task: usize, origin: &Cursor, mut visit: impl FnMut(Site<'_>, [usize; 2])) {
        let [height, width] = self.size;
        let across = self.columns.len.div_ceil(width);
        let per_matrix = self.rows.len.div_ceil(height) * across;
        let blocks = self.tasks.part(task);
        for (first, _) in chunks(blocks.start - blocks.start % per_matrix..blocks.end, per_matrix) {
            let matrix = origin.within(&self.outer, first / per_matrix);
            for block in blocks.start.saturating_sub(first)..per_matrix.min(blocks.end - first) {
                let (row, column) = (block / across * height, block % across * width);
                let size = [height.min(self.rows.len - row), width.min(self.columns.len - column)];
                visit(Site::new(&matrix, &self.rows, &self.columns).from(row, column), size);
            }
        }
    }
}
