//! The innermost loop of every matrix product.

use super::{Lookahead, Product};
use crate::matrix::Matrix;
use crate::nest::Address;
use crate::program::{BoundPrefix, for_tile};
use crate::simd::{Simd, vectorised};

/// Where a row of tiles goes.
pub(super) struct Sink<'a> {
    /// Has contiguous rows, which are written in whole vectors.
    pub(super) to: Matrix,
    /// Whether the sums start from what is there.
    pub(super) resume: bool,
    pub(super) prefix: &'a BoundPrefix,
    /// The row of the prefix's operands that goes with the first of `to`.
    pub(super) row: usize,
}

/// Computes a row of tiles, from the row at `left` and the panel at `right`.
///
/// # Safety
/// The matrices and the sink are valid for `size`, with the columns rounded up to whole vectors.
#[inline(always)]
pub(super) unsafe fn tiles<V: Simd>(
    product: &Product<'_>,
    left: *mut f32,
    right: *mut f32,
    [rows, columns]: [usize; 2],
    sink: &Sink<'_>,
    ahead: &mut Lookahead,
) {
    let vectors = columns.div_ceil(V::LANES);
    let (whole, rest) = (vectors / V::TILE_VECTORS, vectors % V::TILE_VECTORS);
    if whole > 0 {
        of_size::<V>(rows, V::TILE_VECTORS)(product, left, right, [0, whole], sink, ahead);
    }
    if rest > 0 {
        of_size::<V>(rows, rest)(product, left, right, [whole * V::PANEL, 1], sink, ahead);
    }
}

type Tiles = unsafe fn(&Product<'_>, *mut f32, *mut f32, [usize; 2], &Sink<'_>, &mut Lookahead);

#[inline(always)]
pub(super) fn of_size<V: Simd>(rows: usize, vectors: usize) -> Tiles {
    #[inline(always)]
    fn of_width<V: Simd, const C: usize>(rows: usize) -> Tiles {
        match rows {
            1 => run::<V, 1, C>,
            2 => run::<V, 2, C>,
            3 => run::<V, 3, C>,
            4 => run::<V, 4, C>,
            5 => run::<V, 5, C>,
            _ => run::<V, 6, C>,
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

/// Computes tiles of `R` rows by `C` vectors for some panels, from a column on.
unsafe fn run<V: Simd, const R: usize, const C: usize>(
    product: &Product<'_>,
    left: *mut f32,
    right: *mut f32,
    [first_column, panels]: [usize; 2],
    sink: &Sink<'_>,
    ahead: &mut Lookahead,
) {
    vectorised!(V, {
        let (width, step) = (C * V::LANES, product.left.column);
        let fours = if step == 1 { product.segment_len / 4 } else { 0 };
        let mut rows = [left; R];
        for (row, start) in rows.iter_mut().enumerate() {
            *start = left.step(row, product.left.row);
        }
        // If the compiler knew how the rows are spaced, it would find each from the last, in one long chain.
        let rows = std::hint::black_box(rows);
        let mut lookahead = *ahead;
        for index in 0..panels {
            let (column, first) = (first_column + index * width, (index * product.panel_step) as isize);
            let panel = right.at(column * product.depth);
            let mut tile = [[V::zero(); C]; R];
            if sink.resume {
                for_tile!(tile, |sum, row, vector| *sum =
                    V::load(sink.to.in_row(row, column + vector * V::LANES)));
            }
            if product.segment_len == 1 {
                for segment in product.segments {
                    add_outer_product(
                        &mut tile,
                        &rows,
                        first + segment.left,
                        panel.at(segment.right * width),
                    );
                }
            } else {
                for segment in product.segments {
                    let (mut at, mut weights) = (first + segment.left, panel.at(segment.right * width));
                    for _ in 0..fours {
                        V::prefetch_far(lookahead.next.cast());
                        lookahead.next = lookahead.next.at(lookahead.step);
                        for _ in 0..4 {
                            add_outer_product(&mut tile, &rows, at, weights);
                            (at, weights) = (at + 1, weights.at(width));
                        }
                    }
                    for _ in 4 * fours..product.segment_len {
                        add_outer_product(&mut tile, &rows, at, weights);
                        (at, weights) = (at + step, weights.at(width));
                    }
                }
            }
            sink.prefix.apply(&mut tile, [sink.row, column], V::LANES);
            let to = sink.to;
            for_tile!(tile, |sum, row, vector| sum.store(to.in_row(row, column + vector * V::LANES)));
        }
        *ahead = lookahead;
    });
}

#[inline(always)]
unsafe fn add_outer_product<V: Simd, const R: usize, const C: usize>(
    tile: &mut [[V; C]; R],
    rows: &[*mut f32; R],
    at: isize,
    weights: *mut f32,
) {
    let mut right = [V::zero(); C];
    for (vector, value) in right.iter_mut().enumerate() {
        *value = V::load(weights.at(vector * V::LANES));
    }
    for row in 0..R {
        let left = V::broadcast(rows[row].wrapping_offset(at));
        for vector in 0..C {
            tile[row][vector] = left.mul_add(right[vector], tile[row][vector]);
        }
    }
}
