//! The innermost loop of every matrix product.

use super::product::{Prefetcher, Product, next_height};
use crate::address::Address;
use crate::expression::BoundPrefix;
use crate::level::TILE_ROWS;
use crate::matrix::Matrix;
use crate::simd::{Simd, for_tile, vectorised};

/// A product, and where its tiles go.
pub(super) struct Tiles<'a> {
    pub(super) product: &'a Product<'a>,
    /// Has contiguous rows, which are written in whole vectors.
    pub(super) to: Matrix,
    /// Whether the sums start from what is there.
    pub(super) resume: bool,
    pub(super) prefix: &'a BoundPrefix,
}

/// Takes the first row, the tiles down, the first column and the tiles across. They are separate numbers
/// because arrays would go through memory, and wait there for the stores of the last tile.
type Grid = unsafe fn(&Tiles<'_>, usize, usize, usize, usize, &mut Prefetcher);

impl Tiles<'_> {
    /// Computes `rows` rows from `row` on, by the first `columns` columns.
    ///
    /// # Safety
    /// All the matrices are valid for those, with the columns rounded up to whole vectors.
    #[inline(always)]
    pub(super) unsafe fn block<V: Simd>(
        &self,
        row: usize,
        rows: usize,
        columns: usize,
        ahead: &mut Prefetcher,
    ) {
        let vectors = columns.div_ceil(V::LANES);
        let per_panel = self.product.width.map_or(V::TILE_VECTORS, |width| width / V::LANES);
        // Widths are powers of two, and a division would be felt by short products.
        let (whole, rest) = (vectors >> per_panel.trailing_zeros(), vectors & (per_panel - 1));
        if whole > 0 {
            self.panels::<V>([row, row + rows], per_panel, [0, whole], ahead);
        }
        if rest > 0 {
            self.panels::<V>([row, row + rows], rest, [whole * per_panel * V::LANES, 1], ahead);
        }
    }

    /// Computes a range of rows by `panels` panels of `vectors` vectors each, from `column` on.
    ///
    /// # Safety
    /// As for [`block`](Self::block).
    #[inline(always)]
    pub(super) unsafe fn panels<V: Simd>(
        &self,
        [mut row, end]: [usize; 2],
        vectors: usize,
        [column, panels]: [usize; 2],
        ahead: &mut Prefetcher,
    ) {
        while row < end {
            let left = end - row;
            let height = next_height(left);
            let down = if left.is_multiple_of(TILE_ROWS) { left } else { left.saturating_sub(9) } / TILE_ROWS;
            grid_of::<V>(height, vectors)(self, row, down.max(1), column, panels, ahead);
            row += height * down.max(1);
        }
    }
}

#[inline(always)]
fn grid_of<V: Simd>(rows: usize, vectors: usize) -> Grid {
    #[inline(always)]
    fn of_width<V: Simd, const C: usize>(rows: usize) -> Grid {
        match rows {
            1 => grid::<V, 1, C>,
            2 => grid::<V, 2, C>,
            3 => grid::<V, 3, C>,
            4 => grid::<V, 4, C>,
            5 => grid::<V, 5, C>,
            _ => grid::<V, 6, C>,
        }
    }
    // The constant test keeps wide tiles from being compiled for levels that have no room for them.
    if const { V::TILE_VECTORS > 2 } {
        match vectors {
            3 => return of_width::<V, 3>(rows),
            4 => return of_width::<V, 4>(rows),
            _ => {}
        }
    }
    if vectors == 1 { of_width::<V, 1>(rows) } else { of_width::<V, 2>(rows) }
}

/// Computes a grid of tiles of `R` rows by `C` vectors.
unsafe fn grid<V: Simd, const R: usize, const C: usize>(
    tiles: &Tiles<'_>,
    first_row: usize,
    down: usize,
    first_column: usize,
    across: usize,
    ahead: &mut Prefetcher,
) {
    vectorised!(V, {
        let Tiles { product, to, resume, prefix } = tiles;
        let mut prefetcher = *ahead;
        for top in (0..down).map(|index| first_row + index * R) {
            let (mut rows, left) = ([product.left.start; R], product.left.corner(top, 0));
            for row in 0..R {
                rows[row] = left.in_row(row, 0);
            }
            // If the compiler knew how the rows are spaced, it would find each from the last, in one long chain.
            let mut rows = core::hint::black_box(rows);
            for column in (0..across).map(|index| first_column + index * C * V::LANES) {
                let mut tile = [[V::zero(); C]; R];
                if *resume {
                    let from = to.corner(top, column);
                    for_tile!(tile, |sum, row, vector| *sum = V::load(from.in_row(row, vector * V::LANES)));
                }
                add_segments(
                    &mut tile,
                    product,
                    &rows,
                    product.panels.at(column * product.depth),
                    &mut prefetcher,
                );
                prefix.apply(&mut tile, [top, column], V::LANES);
                let to = to.corner(top, column);
                for_tile!(tile, |sum, row, vector| sum.store(to.in_row(row, vector * V::LANES)));
                for row in &mut rows {
                    *row = row.at(product.panel_step);
                }
            }
        }
        *ahead = prefetcher;
    });
}

#[inline(always)]
unsafe fn add_segments<V: Simd, const R: usize, const C: usize>(
    tile: &mut [[V; C]; R],
    product: &Product<'_>,
    rows: &[*mut f32; R],
    panel: *mut f32,
    ahead: &mut Prefetcher,
) {
    let (width, step, len) = (C * V::LANES, product.left.column, product.segment_len);
    if len == 1 {
        for segment in product.segments {
            add_outer_product(tile, rows, segment.left, panel.at(segment.right * width));
        }
        return;
    }
    let fours = if step == 1 { len / 4 } else { 0 };
    for segment in product.segments {
        let (mut at, mut weights) = (segment.left, panel.at(segment.right * width));
        for _ in 0..fours {
            V::prefetch(ahead.next.cast());
            ahead.next = ahead.next.at(ahead.step);
            for _ in 0..4 {
                add_outer_product(tile, rows, at, weights);
                (at, weights) = (at + 1, weights.at(width));
            }
        }
        for _ in 4 * fours..len {
            add_outer_product(tile, rows, at, weights);
            (at, weights) = (at + step, weights.at(width));
        }
    }
}

#[inline(always)]
unsafe fn add_outer_product<V: Simd, const R: usize, const C: usize>(
    tile: &mut [[V; C]; R],
    rows: &[*mut f32; R],
    at: isize,
    weights: *mut f32,
) {
    let mut right = [V::zero(); C];
    for vector in 0..C {
        right[vector] = V::load(weights.at(vector * V::LANES));
    }
    for row in 0..R {
        let left = V::broadcast(rows[row].wrapping_offset(at));
        for vector in 0..C {
            tile[row][vector] = left.mul_add(right[vector], tile[row][vector]);
        }
    }
}
