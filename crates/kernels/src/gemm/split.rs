//! How a product with packed weights is cut into tasks.

use core::ops::Range;

use super::product::Prefetcher;
use crate::Machine;
use crate::address::Address;
use crate::level::TILE_ROWS;
use crate::nest::Partition;

/// Blocks of rows by groups of panels. A group stays in the second-level cache while rows stream past it.
#[derive(Clone, Debug)]
pub(crate) struct Split {
    /// How many blocks of rows there should be; the kernel knows where it can cut.
    pub(crate) blocks: usize,
    groups: Partition,
    depth: usize,
    /// Columns in a panel.
    pub(crate) panel: usize,
    /// Whether consecutive tasks share their panels rather than their rows. Threads start far apart in
    /// the order, so this is what decides that each reads only its own part of the larger matrix.
    panels_outermost: bool,
    pub(crate) threads: usize,
}

/// The size of some independent products.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) products: usize,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    /// The floats of input that each row adds. Less than the depth when windows overlap.
    pub(crate) row_floats: usize,
}

impl Size {
    pub(crate) fn cycles(&self, machine: &Machine) -> usize {
        let vectors = self.columns.div_ceil(machine.level.lanes());
        [self.products, self.rows.max(TILE_ROWS), vectors]
            .into_iter()
            .fold(self.depth / 2 + 2, usize::saturating_mul)
    }
}

impl Split {
    /// With `wide`, each task has a cost per row, so groups are as wide as the threads allow.
    pub(crate) fn new(size: Size, wide: bool, machine: &Machine) -> Self {
        const FEWEST_ROWS: usize = 2 * TILE_ROWS;
        let Size { products, rows, depth, columns, row_floats } = size;
        let (cycles, panel, cache) =
            (size.cycles(machine), machine.panel_for(depth), machine.cache_bytes / 4);
        let threads = machine.threads_for(cycles);
        let wanted = machine.tasks_for(cycles).div_ceil(products.max(1));
        let panels_outermost = !wide && depth * columns > rows * row_floats;

        let mut groups =
            Partition::at_most(columns, panel, if wide { columns } else { cache / 4 / depth.max(1) });
        let mut blocks = if groups.parts > 1 { (rows * row_floats).div_ceil(2 * cache).max(1) } else { 1 };
        let most_blocks = (rows / FEWEST_ROWS).max(1);
        if !panels_outermost && wanted > 1 {
            blocks =
                blocks.max(wanted.div_ceil(groups.parts.max(1))).next_multiple_of(threads).min(most_blocks);
        }
        if blocks * groups.parts < if wide { threads } else { wanted } {
            groups = Partition::new(columns, panel, if wide { threads } else { wanted.div_ceil(blocks) });
        }
        if panels_outermost && blocks * groups.parts < wanted / 2 {
            blocks = (wanted / 2).div_ceil(groups.parts.max(1)).min(most_blocks);
        }
        Self { blocks, groups, depth, panel, panels_outermost, threads }
    }

    /// For panels that each task must first make in scratch: groups are small, and blocks few.
    pub(crate) fn staged(size: Size, machine: &Machine) -> Self {
        const GROUP_FLOATS: usize = 8192;
        const FEWEST_ROWS: usize = 16 * TILE_ROWS;
        let split = Self::new(size, false, machine);
        let groups = Partition::at_most(size.columns, split.panel, GROUP_FLOATS / size.depth.max(1));
        let wanted = machine.tasks_for(size.cycles(machine)).div_ceil((size.products * groups.parts).max(1));
        let cached = (size.rows * size.row_floats).div_ceil(machine.cache_bytes.max(2) / 2);
        let blocks = wanted.max(cached).min(size.rows / FEWEST_ROWS).max(1);
        Self { blocks, groups, panels_outermost: false, ..split }
    }

    /// The same for weights whose panels have this width.
    pub(crate) fn with_panel(self, panel: usize) -> Self {
        Self { groups: self.groups.with_unit(panel), panel, ..self }
    }

    /// The most columns of a task.
    pub(crate) fn widest(&self) -> usize {
        self.groups.longest()
    }

    /// The tasks of one product.
    pub(crate) fn tasks(&self) -> usize {
        self.blocks * self.groups.parts
    }

    /// A task's block and columns.
    pub(crate) fn task(&self, task: usize) -> (usize, Range<usize>) {
        let (block, group) = if self.panels_outermost {
            (task % self.blocks, task / self.blocks)
        } else {
            (task / self.groups.parts, task % self.groups.parts)
        };
        (block, self.groups.part(group))
    }

    /// Fetches the panels of the next task, whose elements have this size, during a task of this many rows.
    pub(crate) fn prefetcher(&self, task: usize, panels: *mut u8, bytes: usize, rows: usize) -> Prefetcher {
        let (columns, next) = (self.task(task).1, self.task((task + 1) % self.tasks()).1);
        let start = |columns: &Range<usize>| panels.at(columns.start * self.depth * bytes).cast();
        if next == columns || task + 1 == self.tasks() {
            return Prefetcher::idle(start(&columns));
        }
        let passes = rows.div_ceil(TILE_ROWS) * columns.len().div_ceil(self.panel);
        Prefetcher::new(start(&next), next.len() * self.depth * bytes / 4, passes * self.depth)
    }
}
