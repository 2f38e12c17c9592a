//! The matrix products that matmul, convolution and attention are made of.
//!
//! The left matrix is read in place. The right one is packed in *panels*: `PANEL` columns at a time, row
//! after row, with the last panel only as many vectors wide as it needs. A *tile* of six rows by one panel
//! is summed in registers over the whole depth, so the output is written once and never read back.

mod split;
mod tile;
pub(crate) mod vector;

pub(crate) use split::{Size, Split};
use tile::{Sink, of_size, tiles};

use crate::matrix::{Matrix, Site};
use crate::nest::{Address, OUTPUT, pieces};
use crate::program::{BoundPrefix, Finish};
use crate::simd::{LINE, Local, Simd, vectorised};

/// Rows in a tile.
pub(crate) const TILE_ROWS: usize = 6;
/// Columns whose sums are gathered before an epilogue is interpreted: a whole number of panels at any level.
const GATHERED_COLUMNS: usize = 64;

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

/// The heights of the tiles that cover some rows. A last tile of under four rows would stall on its own
/// results, so it borrows from the ones before it.
#[inline(always)]
pub(crate) fn tile_rows(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut row = 0;
    std::iter::from_fn(move || {
        let height = match rows - row {
            0 => return None,
            7 | 8 => 4,
            9 | 10 | 13 | 14 => 5,
            left => left.min(TILE_ROWS),
        };
        row += height;
        Some((row - height, height))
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
        let [rows, columns] = size;
        let direct = if finish.rest.is_none() { columns - columns % V::LANES } else { 0 };
        // A panel with a partial vector goes through memory whole.
        let direct = if direct == columns { direct } else { direct - direct % V::PANEL };
        vectorised!(V, {
            let mut gathered = Local::<{ TILE_ROWS * GATHERED_COLUMNS }>::new();
            let (prefix, output) = (&finish.prefix.bind(site), site.matrix(OUTPUT));
            for (row, height) in tile_rows(rows) {
                let left = self.left.at(row, 0);
                let sink = Sink { to: output.from(row, 0), resume: false, prefix, row };
                tiles::<V>(self, left, self.panels, [height, direct], &sink, ahead);
                for (column, width) in pieces(direct..columns, GATHERED_COLUMNS) {
                    let (site, size) = (site.from(row, column), [height, width]);
                    let sums = Matrix::dense(gathered.start(), width.next_multiple_of(V::LANES));
                    let rest = finish.rest.as_ref().filter(|_| width.is_multiple_of(V::LANES));
                    let prefix =
                        if rest.is_some() { finish.prefix.bind(site) } else { BoundPrefix::default() };
                    let sink = Sink { to: sums, resume: false, prefix: &prefix, row: 0 };
                    tiles::<V>(self, left, self.panels.at(column * self.depth), size, &sink, ahead);
                    match rest {
                        Some(rest) => rest.run::<V>(site, sums, size),
                        None => finish.run::<V>(sums, site, size),
                    }
                }
            }
        });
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
        let prefix = &BoundPrefix::default();
        for (row, height) in tile_rows(size[0]) {
            let sink = Sink { to: sums.from(row, 0), resume, prefix, row };
            tiles::<V>(self, self.left.at(row, 0), self.panels, [height, size[1]], &sink, ahead);
        }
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
        let prefix = &BoundPrefix::default();
        for (row, height) in tile_rows(size[0]) {
            let sink = Sink { to: sums.from(row, 0), resume: false, prefix, row };
            of_size::<V>(height, size[1] / V::LANES)(
                self,
                self.left.at(row, 0),
                self.panels,
                [0, count],
                &sink,
                ahead,
            );
        }
    }
}
