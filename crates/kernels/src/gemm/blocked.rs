//! Products of two large run-time matrices, neither of which lies as the tiles want it.
//!
//! A task has a block of the result. For one range of the depth after another, it packs the right matrix into
//! panels, and passes the left one over them a strip of rows at a time, transposed first if need be.

use core::ops::Range;

use super::product::{Prefetcher, Product};
use super::split::Size;
use crate::Machine;
use crate::address::Address;
use crate::expression::CompiledEpilogue;
use crate::level::TILE_ROWS;
use crate::matrix::{Matrix, Site, copy_matrix, copy_padded};
use crate::nest::{Partition, chunks};
use crate::simd::{LINE, Simd};

/// Rows in a strip: whole tiles, and whole cache lines of a transposed matrix.
const STRIP: usize = 8 * TILE_ROWS;

/// How the products are cut.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    rows: Partition,
    columns: Partition,
    depths: Partition,
    depth: usize,
    /// The most columns of a block, in whole panels.
    width: usize,
    transposes_left: bool,
    /// Whether the sums go to scratch even if the depth is one range.
    keeps_sums: bool,
    pub(crate) threads: usize,
}

impl Blocks {
    /// The quickest cut whose scratch stays in the cache, and is small beside the operands.
    pub(crate) fn new(size: Size, transposes_left: bool, keeps_sums: bool, machine: &Machine) -> Self {
        const SMALL_FLOATS: usize = 1 << 14;
        let Size { products, rows, depth, columns, .. } = size;
        let (panel, threads) = (machine.level.panel(), machine.threads_for(size.cycles(machine)));
        let operands =
            products.saturating_mul((rows + columns).saturating_mul(depth).saturating_add(rows * columns));
        let room = (machine.cache_bytes / 4).min(operands / 4 / threads).max(SMALL_FLOATS);
        let cuts = |len: usize, unit: usize, longest: [usize; 6]| {
            let least = longest.map(|most| Partition::at_most(len, unit, most).parts);
            least
                .into_iter()
                .flat_map(move |parts| [parts, parts.next_multiple_of(threads)])
                .map(move |parts| Partition::new(len, unit, parts))
        };
        let mut best: Option<((usize, u64), Self)> = None;
        for range in [128, 256, 512] {
            let depths = Partition::at_most(depth.max(1), 8, range);
            for columns in cuts(columns, panel, [1, 32, 64, 128, 192, 256]) {
                for rows in cuts(rows, TILE_ROWS, [STRIP, 96, 192, 264, 528, 2112]) {
                    let width = columns.longest().next_multiple_of(panel);
                    let blocks =
                        Self { rows, columns, depths, depth, width, transposes_left, keeps_sums, threads };
                    // Half of the cache is for the panels, which every strip reads.
                    let excess = blocks.scratch().max(2 * blocks.panel_floats()).saturating_sub(room);
                    let rank = (excess, blocks.cycles(products, machine));
                    if best.is_none_or(|(best, _)| rank < best) {
                        best = Some((rank, blocks));
                    }
                }
            }
        }
        best.map_or_else(|| unreachable!("there is a cut"), |(_, blocks)| blocks)
    }

    /// About how long the busiest thread takes.
    fn cycles(&self, products: usize, machine: &Machine) -> u64 {
        let [rows, columns, depth, ranges] =
            [self.rows.longest(), self.columns.longest(), self.depth, self.depths.parts].map(|n| n as u64);
        let tiles = rows * columns * (depth + 12 * ranges) / (2 * machine.level.lanes() as u64);
        let fetching = depth * columns + depth * rows / if self.transposes_left { 1 } else { 4 };
        // The threads never run quite abreast, so the last task is partly waited for.
        let turns = 4 * (products * self.tasks()).div_ceil(self.threads) + usize::from(self.threads > 1);
        (tiles + fetching).saturating_mul(turns as u64)
    }

    /// The tasks of one product.
    pub(crate) fn tasks(&self) -> usize {
        self.rows.parts * self.columns.parts
    }

    /// A task's rows and columns.
    pub(crate) fn task(&self, task: usize) -> [Range<usize>; 2] {
        [self.rows.part(task / self.columns.parts), self.columns.part(task % self.columns.parts)]
    }

    fn panel_floats(&self) -> usize {
        self.depths.longest() * self.width
    }

    /// The odd line keeps the rows of a tile out of each other's cache sets.
    fn strip_width(&self) -> usize {
        if self.transposes_left { self.depths.longest().next_multiple_of(2 * LINE) + LINE } else { 0 }
    }

    fn strip_floats(&self) -> usize {
        STRIP.min(self.rows.longest()) * self.strip_width()
    }

    fn has_sums(&self) -> bool {
        self.keeps_sums || self.depths.parts > 1
    }

    pub(crate) fn scratch(&self) -> usize {
        self.panel_floats()
            + self.strip_floats()
            + if self.has_sums() { self.rows.longest() * self.width } else { 0 }
    }

    /// Multiplies the rows of a task by its columns, which `pack` puts into panels for a range of the depth.
    /// The sums go through the epilogue to the site or, with none, stay in scratch and are returned.
    ///
    /// # Safety
    /// `left` and the site are valid for `size`, which is a task's. With no epilogue, it was planned to keep sums.
    pub(crate) unsafe fn multiply<V: Simd>(
        &self,
        left: Matrix,
        [rows, columns]: [usize; 2],
        pack: impl Fn(Range<usize>, *mut f32),
        epilogue: Option<(&CompiledEpilogue, Site<'_>)>,
        scratch: *mut f32,
    ) -> Matrix {
        let strip = Matrix::dense(scratch.at(self.panel_floats()), self.strip_width());
        let sums = Matrix::dense(strip.start.at(self.strip_floats()), columns.next_multiple_of(V::LANES));
        let ahead = &mut Prefetcher::idle(scratch);
        for part in 0..self.depths.parts {
            let depths = self.depths.part(part);
            let depths = depths.start..depths.end.min(self.depth);
            pack(depths.clone(), scratch);
            for (row, count) in chunks(0..rows, STRIP) {
                let (mut left, size) = (left.from(row, depths.start), [count, columns]);
                if self.transposes_left {
                    copy_matrix::<V>(left, strip, [count, depths.len()]);
                    left = strip;
                }
                let product = Product::new(left, scratch, depths.len());
                match epilogue.filter(|_| part + 1 == self.depths.parts) {
                    Some((finish, site)) if part == 0 => {
                        product.finish::<V>(size, finish, site.from(row, 0), ahead)
                    }
                    last => {
                        product.sum::<V>(size, sums.from(row, 0), part > 0, ahead);
                        if let Some((finish, site)) = last {
                            finish.run::<V>(sums.from(row, 0), site.from(row, 0), size);
                        }
                    }
                }
            }
        }
        sums
    }
}

/// The panel that starts at a column, among those of a matrix of this size.
#[inline(always)]
pub(crate) fn panel_at<V: Simd>(panels: *mut f32, [depth, columns]: [usize; 2], column: usize) -> Matrix {
    Matrix::dense(panels.at(column * depth), V::PANEL.min(columns - column).next_multiple_of(V::LANES))
}

/// Puts a matrix into panels.
///
/// # Safety
/// It is valid for `size`, and the panels have room for that with the columns padded to whole vectors.
pub(crate) unsafe fn pack_panels<V: Simd>(from: Matrix, size: [usize; 2], panels: *mut f32) {
    // Contiguous rows are read a few at a time, so that the processor sees a few streams and fetches ahead.
    for (row, rows) in chunks(0..size[0], if from.column == 1 { 8 } else { size[0] }) {
        for (column, width) in chunks(0..size[1], V::PANEL) {
            copy_padded::<V>(
                from.from(row, column),
                panel_at::<V>(panels, size, column).from(row, 0),
                [rows, width],
            );
        }
    }
}
