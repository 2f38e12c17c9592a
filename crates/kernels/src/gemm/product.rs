//! The operands of a matrix product, and how its rows are cut into register tiles.

use crate::level::TILE_ROWS;
use crate::matrix::Matrix;
use crate::simd::LINE;

/// A range of the depth: for a convolution, one tap or one row of taps.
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
pub(crate) struct Prefetcher {
    pub(super) next: *mut u8,
    /// Bytes to advance for every four rows of a panel.
    pub(super) step: usize,
}

impl Prefetcher {
    /// Keeps fetching one line that is in the cache already.
    pub(crate) fn idle(cached: *mut f32) -> Self {
        Self { next: cached.cast(), step: 0 }
    }

    /// Spreads `floats` over the time that tiles take to pass over `panel_rows` rows of panels in all.
    pub(crate) fn new(start: *mut f32, floats: usize, panel_rows: usize) -> Self {
        Self { next: start.cast(), step: (floats * 16).div_ceil(panel_rows.max(1)).min(LINE * 4) }
    }
}

/// The height of the next tile. One of under four rows would stall on its own results, so the last few
/// rows are shared out more evenly.
#[inline(always)]
pub(super) fn next_height(rows_left: usize) -> usize {
    match rows_left {
        7 | 8 => 4,
        9 | 10 | 13 | 14 => 5,
        _ => rows_left.min(TILE_ROWS),
    }
}

/// The first row and the height of each tile that covers some rows.
#[inline(always)]
pub(crate) fn tile_rows(rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut row = 0;
    core::iter::from_fn(move || {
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
    /// A product over the whole depth.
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
}
