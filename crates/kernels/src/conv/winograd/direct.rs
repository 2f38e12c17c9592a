//! Plain sums for the patches that Winograd's method would get wrong.

use core::ops::Range;

use super::weights::{rows_of_taps, rows_per_channel};
use super::{Band, Winograd};
use crate::conv::shape::Shape;
use crate::gemm::{Prefetcher, Product, Segment};
use crate::matrix::{Matrix, Site};
use crate::nest::Cursor;
use crate::simd::Simd;

impl<const N: usize, const M: usize> Winograd<N, M> {
    /// Computes some channels of a band from the taps in their panel, reading the image in place.
    pub(super) unsafe fn sum_directly<V: Simd>(
        &self,
        band: Band,
        origin: &Cursor,
        panel: *mut f32,
        channels: Range<usize>,
    ) {
        let Shape { pixels: [images, lines, pixels], depth, finish, .. } = &self.shape;
        let end = pixels.len.min(band.patches.end * M);
        for y in band.line..lines.len.min(band.line + M) {
            let line = origin.along(images, band.image).along(lines, y);
            let mut x = band.patches.start * M;
            while x < end {
                // Pixels whose windows meet the padding alike are one product.
                let (window, taps) = self.input_at(origin, band.image, [y, x], 3);
                let is_alike = |&next: &usize| self.input_at(origin, band.image, [y, next], 3).1 == taps;
                let len = (x..end).take_while(is_alike).count();
                let (mut segments, mut count) = ([Segment { left: 0, right: 0 }; 9], 0);
                for down in taps[0].clone() {
                    for across in taps[1].clone() {
                        let left = down as isize * window.row + across as isize * window.column;
                        segments[count] = Segment { left, right: rows_of_taps(N)[down][across] * depth };
                        count += 1;
                    }
                }
                let left = Matrix::new(window.start, [window.column, 1]);
                let product = Product {
                    segments: &segments[..count],
                    segment_len: *depth,
                    ..Product::new(left, panel, rows_per_channel(N) * depth)
                };
                let site = Site::new(&line, pixels, &self.shape.channels).from(x, channels.start);
                product.finish::<V>([len, channels.len()], finish, site, &mut Prefetcher::idle(panel));
                x += len;
            }
        }
    }
}
