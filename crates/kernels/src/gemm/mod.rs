//! The matrix products that matmul, convolution and attention are made of.
//!
//! The left matrix is read in place. The right one is packed in *panels*: `PANEL` columns at a time, row
//! after row, with the last panel only as many vectors wide as it needs. A *tile* of six rows by one panel
//! is summed in registers over the whole depth, so the output is written once and never read back.

mod blocked;
mod split;
mod tile;
pub(crate) mod vector;

pub(crate) use blocked::{Blocks, pack_panels, panel_at};
pub(crate) use split::{Size, Split};
use tile::{Tiles, next_height};

use crate::matrix::{Matrix, Site};
use crate::nest::{Address, OUTPUT, pieces};
use crate::program::{BoundPrefix, Finish};
use crate::simd::{LINE, Local, MAX_PANEL, Simd};

/// Rows in a tile.
pub(crate) const TILE_ROWS: usize = 6;
/// The block of sums that is gathered before an epilogue is interpreted: whole tiles at any level.
const GATHERED_ROWS: usize = 4 * TILE_ROWS;
const GATHERED_COLUMNS: usize = MAX_PANEL;

/// A stretch of the depth: for a convolution, one tap or one row of taps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    /// Where it starts in a row of the left matrix, in floats.
    pub(crate) left: isize,
    /// The row of the panels where it starts.
    pub(crate) right: usize,
}

/// The two matrices of a product.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) left: Matrix,
    pub(crate) panels: *mut f32,
    /// Rows in a panel.
    pub(crate) depth: usize,
    /// Columns in a panel, if not `PANEL`.
    pub(crate) width: Option<usize>,
    pub(crate) segments: &'a [Segment],
    pub(crate) segment_len: usize,
    /// How far the left matrix moves from panel to panel: zero, but for [`Product::sum_each`].
    pub(crate) panel_step: usize,
}

/// Weights that a later task will need, fetched a line at a time while this one computes.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    next: *mut u8,
    /// Bytes to advance for every four rows of a panel.
    step: usize,
}

impl Lookahead {
    /// Keeps fetching one line that is in the cache already.
    pub(crate) fn idle(cached: *mut f32) -> Self {
        Self { next: cached.cast(), step: 0 }
    }

    /// Spreads `floats` over the time that tiles take to pass over `panel_rows` rows of panels in all.
    pub(crate) fn new(start: *mut f32, floats: usize, panel_rows: usize) -> Self {
        Self { next: start.cast(), step: (floats * 16).div_ceil(panel_rows.max(1)).min(LINE * 4) }
    }
}

/// The first row and the height of each tile that covers some rows.
#[inline(always)]
pub(crate) fn tile_rows(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut row = 0;
    std::iter::from_fn(move || {
        let height = next_height(rows - row);
        row += height;
        (height > 0).then_some((row - height, height))
    })
}

/// The time that tiles take over this many rows, in rows.
pub(crate) fn row_cost(rows: usize) -> usize {
    match rows {
        1..4 => 4,
        7 => 8,
        _ => rows,
    }
}

impl Product<'_> {
    /// A plain product over the whole depth.
    #[inline(always)]
    pub(crate) fn new(left: Matrix, panels: *mut f32, depth: usize) -> Self {
        Self {
            left,
            panels,
            depth,
            width: None,
            segments: &[Segment { left: 0, right: 0 }],
            segment_len: depth,
            panel_step: 0,
        }
    }

    /// Multiplies, applies the epilogue and stores to the site's output.
    ///
    /// # Safety
    /// The matrices and the site's operands are valid for `size`, which ends with a panel.
    pub(crate) unsafe fn finish<V: Simd>(
        &self,
        size: [usize; 2],
        finish: &Finish,
        site: Site<'_>,
        ahead: &mut Lookahead,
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
        finish: &Finish,
        site: Site<'_>,
        ahead: &mut Lookahead,
    ) {
        let mut gathered = Local::<{ GATHERED_ROWS * GATHERED_COLUMNS }>::new();
        let mut row = 0;
        while row < rows {
            let height = if rows - row <= GATHERED_ROWS {
                rows - row
            } else {
                GATHERED_ROWS.min((rows - row) / 2 / TILE_ROWS * TILE_ROWS)
            };
            for (column, width) in pieces(0..columns, GATHERED_COLUMNS) {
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
        ahead: &mut Lookahead,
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
        ahead: &mut Lookahead,
    ) {
        let tiles = Tiles { product: self, to: sums, resume: false, prefix: &BoundPrefix::default() };
        tiles.panels::<V>([0, size[0]], size[1] / V::LANES, [0, count], ahead);
    }
}
