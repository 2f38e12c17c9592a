//! Computing a whole product from tiles, with or without an epilogue.

use super::product::{Prefetcher, Product};
use super::tile::Tiles;
use crate::address::Address;
use crate::expression::{BoundPrefix, CompiledEpilogue};
use crate::level::TILE_ROWS;
use crate::matrix::{Matrix, Site};
use crate::nest::{OUTPUT, chunks};
use crate::simd::{MAX_PANEL, Simd, StackBuffer};

/// The block of sums that is gathered before an epilogue is interpreted: whole tiles at any level.
const GATHERED_ROWS: usize = 4 * TILE_ROWS;
const GATHERED_COLUMNS: usize = MAX_PANEL;

impl Product<'_> {
    /// Multiplies, applies the epilogue and stores to the site's output.
    ///
    /// # Safety
    /// The matrices and the site's operands are valid for `size`, which ends with a panel.
    pub(crate) unsafe fn finish<V: Simd>(
        &self,
        size: [usize; 2],
        finish: &CompiledEpilogue,
        site: Site<'_>,
        ahead: &mut Prefetcher,
    ) {
        /// Few enough that a narrow last panel finds their input still in the cache.
        const ROWS_AT_ONCE: usize = 8 * TILE_ROWS;
        let [rows, columns] = size;
        // A panel with a partial vector goes through memory whole.
        let direct = if columns.is_multiple_of(V::LANES) {
            columns
        } else {
            columns - columns % self.width.unwrap_or(V::PANEL)
        };
        let direct = if finish.rest.is_none() { direct } else { 0 };
        let tiles = Tiles {
            product: self,
            to: site.matrix(OUTPUT),
            resume: false,
            prefix: &finish.prefix.bind(site),
        };
        let mut row = 0;
        while row < rows {
            let count = if rows - row < 2 * ROWS_AT_ONCE { rows - row } else { ROWS_AT_ONCE };
            tiles.block::<V>(row, count, direct, ahead);
            if direct < columns {
                let rest = Self {
                    left: self.left.from(row, 0),
                    panels: self.panels.at(direct * self.depth),
                    ..*self
                };
                rest.finish_in_memory::<V>([count, columns - direct], finish, site.from(row, direct), ahead);
            }
            row += count;
        }
    }

    /// Like [`finish`](Self::finish), for any epilogue and any width.
    unsafe fn finish_in_memory<V: Simd>(
        &self,
        [rows, columns]: [usize; 2],
        finish: &CompiledEpilogue,
        site: Site<'_>,
        ahead: &mut Prefetcher,
    ) {
        let mut gathered = StackBuffer::<{ GATHERED_ROWS * GATHERED_COLUMNS }>::new();
        let mut row = 0;
        while row < rows {
            let height = if rows - row <= GATHERED_ROWS {
                rows - row
            } else {
                GATHERED_ROWS.min((rows - row) / 2 / TILE_ROWS * TILE_ROWS)
            };
            for (column, width) in chunks(0..columns, GATHERED_COLUMNS) {
                let (site, size) = (site.from(row, column), [height, width]);
                let product = &Self {
                    left: self.left.from(row, 0),
                    panels: self.panels.at(column * self.depth),
                    ..*self
                };
                let sums = Matrix::dense(gathered.start(), width.next_multiple_of(V::LANES));
                if let Some(rest) = finish.rest.as_ref().filter(|_| width.is_multiple_of(V::LANES)) {
                    let tiles = Tiles { product, to: sums, resume: false, prefix: &finish.prefix.bind(site) };
                    tiles.block::<V>(0, height, width, ahead);
                    rest.run::<V>(site, sums, size);
                } else {
                    product.sum::<V>(size, sums, false, ahead);
                    finish.run::<V>(sums, site, size);
                }
            }
            row += height;
        }
    }

    /// Multiplies into `sums`, or adds to them if `resume` is set.
    ///
    /// # Safety
    /// The matrices are valid for `size`, and `sums` has contiguous rows padded to whole vectors.
    pub(crate) unsafe fn sum<V: Simd>(
        &self,
        size: [usize; 2],
        sums: Matrix,
        resume: bool,
        ahead: &mut Prefetcher,
    ) {
        Tiles { product: self, to: sums, resume, prefix: &BoundPrefix::default() }
            .block::<V>(0, size[0], size[1], ahead);
    }

    /// Computes `count` products of one panel each, all of the same size, side by side into `sums`.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum), for each of them. The width is a whole number of vectors.
    pub(crate) unsafe fn sum_each<V: Simd>(
        &self,
        size: [usize; 2],
        count: usize,
        sums: Matrix,
        ahead: &mut Prefetcher,
    ) {
        let tiles = Tiles { product: self, to: sums, resume: false, prefix: &BoundPrefix::default() };
        tiles.panels::<V>([0, size[0]], size[1] / V::LANES, [0, count], ahead);
    }
}
