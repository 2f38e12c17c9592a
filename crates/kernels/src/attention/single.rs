//! Attention for one query at a time, as in decoding: keys and values are streamed once, in place.

use super::shape::{KEYS, QUERIES, Shape, VALUES};
use crate::address::Address;
use crate::gemm::vector::add_product;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site, copy_matrix};
use crate::nest::{Cursor, OUTPUT, chunks, volume};
use crate::panel_source::no_zeros;
use crate::simd::math::Math;
use crate::simd::{Simd, for_vectors, vectorised};
use crate::softmax::largest;

pub(super) struct Single {
    shape: Shape,
    /// Keys in a block.
    block: usize,
}

impl Single {
    pub(super) fn new(shape: Shape) -> Self {
        Self { block: shape.keys.len.clamp(1, 512), shape }
    }
}

impl Tasks for Single {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.shape.queries.len
    }

    fn scratch(&self) -> usize {
        self.block + self.shape.depth + self.shape.value_width
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Shape { depth, value_width, ref queries, .. } = self.shape;
        let shape = &self.shape;
        let (head, query) = (origin.within(&shape.batch, task / queries.len), task % queries.len);
        let (scores, q, values) = (scratch, scratch.at(self.block), scratch.at(self.block + depth));
        copy_matrix::<V>(shape.matrix(&head, QUERIES).from(query, 0), row(q), [1, depth]);
        values.cast::<u8>().write_bytes(0, value_width * 4);
        vectorised!(V, {
            let (mut max, mut sum) = (f32::MIN, 0.0);
            for (first, keys) in chunks(shape.visible(query), self.block) {
                scores.cast::<u8>().write_bytes(0, keys * 4);
                add_product::<V, 1, f32>(
                    row(q),
                    (shape.matrix(&head, KEYS).from(first, 0).transposed(), no_zeros()),
                    [depth, keys],
                    row(scores),
                );
                let mut at = head.along(queries, query).along(&shape.keys, first);
                at.0[OUTPUT] = scores.cast();
                shape.scores.run::<V>(row(scores), Site::new(&at, queries, &shape.keys), [1, keys]);

                let new_max = max.max(largest::<V>(scores, keys));
                let (shrink, mut sums) = (V::splat(max - new_max).exp_of_negative(), V::zero());
                for_vectors!(V, keys, |at, count| {
                    let weight = V::load_up_to(scores.at(at), count).sub(V::splat(new_max)).exp_of_negative();
                    weight.store_up_to(scores.at(at), count);
                    sums = sums.add(weight.first_or(count, V::zero()));
                });
                (max, sum) = (new_max, sum * shrink.lanes()[0] + sums.sum());
                scale(values, value_width, shrink);
                add_product::<V, 1, f32>(
                    row(scores),
                    (shape.matrix(&head, VALUES).from(first, 0), no_zeros()),
                    [keys, value_width],
                    row(values),
                );
            }
            let sum = V::splat(sum);
            let (is_seen, hidden) = (V::zero().lt(sum), shape.without_weights(sum));
            for_vectors!(V, value_width, |at, count| {
                let mean = V::load_up_to(values.at(at), count).div(sum);
                V::select(is_seen, mean, hidden).store_up_to(values.at(at), count);
            });
        });
        copy_matrix::<V>(row(values), shape.matrix(&head, OUTPUT).from(query, 0), [1, value_width]);
    }
}

#[inline(always)]
unsafe fn scale<V: Simd>(values: *mut f32, len: usize, factor: V) {
    for_vectors!(V, len, |at, count| {
        V::load_up_to(values.at(at), count).mul(factor).store_up_to(values.at(at), count);
    });
}

fn row(start: *mut f32) -> Matrix {
    Matrix::dense(start, 0)
}
