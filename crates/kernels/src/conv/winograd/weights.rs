//! The rows that a packed panel has for each input channel: the bounds, the transformed weights at each point,
//! and then the five taps that are not among those as they are.

use super::{bounds, transforms};
use crate::matrix::Matrix;
use crate::simd::{Simd, vectorised};

/// The rows before the first point, in the weights, the transformed input and the products alike.
pub(super) const BOUNDS: usize = 2;

pub(crate) fn rows_per_channel(side: usize) -> usize {
    BOUNDS + side * side + 5
}

/// The row that holds each tap as it is.
pub(crate) const fn rows_of_taps(side: usize) -> [[usize; 3]; 3] {
    let (first, end) = (BOUNDS, BOUNDS + side * side);
    [[first, end, first + side - 1], [end + 1, end + 2, end + 3], [end - side, end + 4, end - 1]]
}

/// Turns nine rows for each of some input channels into their rows in a panel of this depth.
///
/// # Safety
/// Both are dense and valid for that, and have the same width, a whole number of vectors.
pub(crate) unsafe fn pack<V: Simd, const N: usize>(from: Matrix, [channels, depth]: [usize; 2], to: Matrix) {
    vectorised!(V, {
        for channel in 0..channels {
            for at in (0..to.row as usize).step_by(V::LANES) {
                let row = |index: usize| to.in_row(index * depth + channel, at);
                let mut taps = [V::zero(); 9];
                for (index, tap) in taps.iter_mut().enumerate() {
                    *tap = V::load(from.in_row(channel * 9 + index, at));
                    tap.store(row(rows_of_taps(N)[index / 3][index % 3]));
                }
                for (index, bound) in bounds::of_taps(taps).into_iter().enumerate() {
                    bound.store(row(index));
                }
                let mut columns = [[V::zero(); N]; 3];
                for (x, column) in columns.iter_mut().enumerate() {
                    *column = transforms::taps([taps[x], taps[3 + x], taps[6 + x]]);
                }
                for y in 0..N {
                    let line: [V; N] = transforms::taps([columns[0][y], columns[1][y], columns[2][y]]);
                    for (x, value) in line.into_iter().enumerate() {
                        value.store(row(BOUNDS + y * N + x));
                    }
                }
            }
        }
    });
}
