//! The innermost loop of the integer products.

use crate::address::Address;
use crate::gemm::tile_rows;
use crate::level::TILE_ROWS;
use crate::matrix::Matrix;
use crate::simd::dot::Dot;
use crate::simd::{LINE, Lanewise, Simd, for_tile};

/// Staged rows times a few panels.
pub(super) struct Tiles<'a> {
    pub(super) rows: Matrix<u8>,
    pub(super) steps: usize,
    pub(super) panels: *mut u8,
    pub(super) panel_bytes: usize,
    /// The zero point of the rows, as they are staged.
    pub(super) zero: i32,
    /// If the weights have zero points: the sum of each row less its own, and the negated one of each column.
    pub(super) corrections: Option<(&'a [i32], *mut f32)>,
    /// Whether the sums are stored as `f32`, or else as `i32`.
    pub(super) as_floats: bool,
    pub(super) to: Matrix,
}

impl Tiles<'_> {
    /// Computes `rows` rows by `vectors` panels, which is no more than a tile has. The next as many are fetched meanwhile.
    ///
    /// # Safety
    /// Everything is valid for that size.
    #[inline(always)]
    pub(super) unsafe fn run<D: Dot>(&self, rows: usize, vectors: usize) {
        let tiles = rows.div_ceil(TILE_ROWS);
        let mut ahead = Prefetcher {
            next: self.panels.at(vectors * self.panel_bytes),
            step: (vectors * D::V::LANES * D::TERMS).div_ceil(tiles).min(4 * LINE),
        };
        for (row, height) in tile_rows(rows) {
            tile_of::<D>(height, vectors)(self, row, &mut ahead);
        }
    }
}

struct Prefetcher {
    next: *mut u8,
    step: usize,
}

type Tile = unsafe fn(&Tiles<'_>, usize, &mut Prefetcher);

#[inline(always)]
fn tile_of<D: Dot>(rows: usize, vectors: usize) -> Tile {
    #[inline(always)]
    fn of_width<D: Dot, const C: usize>(rows: usize) -> Tile {
        match rows {
            1 => tile::<D, 1, C>,
            2 => tile::<D, 2, C>,
            3 => tile::<D, 3, C>,
            4 => tile::<D, 4, C>,
            5 => tile::<D, 5, C>,
            _ => tile::<D, 6, C>,
        }
    }
    if const { D::V::TILE_VECTORS > 2 } {
        match vectors {
            3 => return of_width::<D, 3>(rows),
            4 => return of_width::<D, 4>(rows),
            _ => {}
        }
    }
    if vectors == 1 { of_width::<D, 1>(rows) } else { of_width::<D, 2>(rows) }
}

unsafe fn tile<D: Dot, const R: usize, const C: usize>(
    tiles: &Tiles<'_>,
    top: usize,
    ahead: &mut Prefetcher,
) {
    D::enter(
        #[inline(always)]
        move || {
            let (lanes, mut tile) = (D::V::LANES, [[D::V::zero(); C]; R]);
            for vector in 0..C {
                let column_sums = D::V::load(tiles.panels.at(vector * tiles.panel_bytes).cast());
                let start = column_sums.mul_ints(D::V::splat_int(-tiles.zero));
                for row in 0..R {
                    tile[row][vector] = start;
                }
            }
            if let Some((row_sums, zeros)) = tiles.corrections {
                let row_sums = &row_sums[top..top + R];
                for_tile!(tile, |sum, row, vector| {
                    *sum = sum.add_ints(
                        D::V::load(zeros.at(vector * lanes)).mul_ints(D::V::splat_int(row_sums[row])),
                    );
                });
            }
            let mut rows = [tiles.rows.start.cast::<f32>(); R];
            for row in 0..R {
                rows[row] = tiles.rows.in_row(top + row, 0).cast();
            }
            // If the compiler knew how the rows are spaced, it would find each from the last, in one long chain.
            let (rows, mut weights, mut next) =
                (core::hint::black_box(rows), tiles.panels.at(lanes * size_of::<i32>()), ahead.next);
            for step in 0..tiles.steps {
                D::V::prefetch(next.cast());
                let mut right = [D::V::zero(); C];
                for vector in 0..C {
                    right[vector] = D::load_weights(weights.at(vector * tiles.panel_bytes));
                }
                for row in 0..R {
                    let left = D::V::broadcast(rows[row].at(step));
                    for vector in 0..C {
                        tile[row][vector] = D::add(tile[row][vector], left, right[vector]);
                    }
                }
                (weights, next) = (weights.at(lanes * D::TERMS), next.at(ahead.step));
            }
            ahead.next = next;
            if tiles.as_floats {
                for_tile!(tile, |sum, _row, _vector| *sum = sum.ints_to_floats());
            }
            let to = tiles.to.corner(top, 0);
            for_tile!(tile, |sum, row, vector| sum.store(to.in_row(row, vector * lanes)));
        },
    );
}
