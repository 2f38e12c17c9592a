//! Attention for a panel of queries at a time.
//!
//! Everything is transposed, so that a vector holds several queries. Keys and values are then the left
//! matrices of both products and are read in place, and softmax never has to look across a vector.

use core::ops::Range;

use super::shape::{KEYS, QUERIES, Shape, VALUES};
use crate::Machine;
use crate::address::Address;
use crate::gemm::{Prefetcher, Product, TILE_ROWS};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site, copy_matrix, copy_padded};
use crate::nest::{Cursor, OUTPUT, Partition, volume};
use crate::rows::fold_vectors;
use crate::simd::group::{GROUP, Group};
use crate::simd::math::Math;
use crate::simd::{Lanewise, MAX_PANEL, Simd, vectorised};

/// Blocks of keys are cut where both register tiles and the transposes of a mask end.
const KEY_UNIT: usize = 4 * TILE_ROWS;

/// The most panels that take their turns at one block of keys.
const MOST_TOGETHER: usize = 6;

pub(super) struct Panels {
    shape: Shape,
    panel: usize,
    /// The most keys in a block.
    block: usize,
    /// The panels of each task.
    groups: Partition,
}

/// The state of each query of a panel.
pub(super) struct Queries {
    max: [f32; MAX_PANEL],
    pub(super) sum: [f32; MAX_PANEL],
    first_key: [f32; MAX_PANEL],
    end_key: [f32; MAX_PANEL],
    /// The keys that some query sees, and those that all do.
    seen_by_any: Range<usize>,
    seen_by_all: Range<usize>,
}

impl Queries {
    pub(super) fn new(shape: &Shape, queries: Range<usize>) -> Self {
        let (mut first_key, mut end_key) = ([0.0; MAX_PANEL], [0.0; MAX_PANEL]);
        let (mut any, mut all) = (Range { start: shape.keys.len, end: 0 }, 0..shape.keys.len);
        for (lane, keys) in queries.map(|query| shape.visible(query)).enumerate() {
            (first_key[lane], end_key[lane]) = (keys.start as f32, keys.end as f32);
            all = all.start.max(keys.start)..all.end.min(keys.end);
            if !keys.is_empty() {
                any = any.start.min(keys.start)..any.end.max(keys.end);
            }
        }
        Self {
            max: [f32::MIN; MAX_PANEL],
            sum: [0.0; MAX_PANEL],
            first_key,
            end_key,
            seen_by_any: any,
            seen_by_all: all,
        }
    }

    /// Turns a block of scores into weights, and shrinks the values so far to match.
    pub(super) unsafe fn weigh<V: Simd>(
        &mut self,
        scores: Matrix,
        keys: Range<usize>,
        values: Matrix,
        value_rows: usize,
    ) {
        vectorised!(V, {
            let lowest = V::splat(f32::NEG_INFINITY);
            for lane in (0..scores.row as usize).step_by(V::LANES) {
                let [max, sum, first_key, end_key] =
                    [&mut self.max, &mut self.sum, &mut self.first_key, &mut self.end_key]
                        .map(|a| a.as_mut_ptr().at(lane));
                let before = keys.start..keys.end.min(self.seen_by_all.start);
                for key in before.chain(keys.start.max(self.seen_by_all.end)..keys.end) {
                    let (score, place) = (scores.in_row(key - keys.start, lane), V::splat(key as f32));
                    let unless_early = V::select(V::load(first_key).le(place), V::load(score), lowest);
                    V::select(place.lt(V::load(end_key)), unless_early, lowest).store(score);
                }
                let new_max =
                    fold_vectors!(V, keys.len() * V::LANES, V::load(max), V::max, |max, at, _count| {
                        max.max(V::load(scores.in_row(at / V::LANES, lane)))
                    });
                let shrink = V::load(max).sub(new_max).exp_of_negative();
                let mut new_sum = V::load(sum).mul(shrink);
                let (grouped, stride) = (keys.len() - keys.len() % GROUP, scores.row as usize);
                for key in (0..grouped).step_by(GROUP) {
                    let weights = Group::load(scores.in_row(key, lane), stride)
                        .sub(Group([new_max; GROUP]))
                        .exp_of_negative();
                    weights.store(scores.in_row(key, lane), stride);
                    new_sum = new_sum.add(weights.total());
                }
                for key in grouped..keys.len() {
                    let weight = V::load(scores.in_row(key, lane)).sub(new_max).exp_of_negative();
                    weight.store(scores.in_row(key, lane));
                    new_sum = new_sum.add(weight);
                }
                new_max.store(max);
                new_sum.store(sum);
                for row in 0..value_rows {
                    V::load(values.in_row(row, lane)).mul(shrink).store(values.in_row(row, lane));
                }
            }
        });
    }

    unsafe fn normalise<V: Simd>(&mut self, values: Matrix, shape: &Shape) {
        vectorised!(V, {
            for lane in (0..values.row as usize).step_by(V::LANES) {
                let sum = V::load(self.sum.as_mut_ptr().at(lane));
                let (is_seen, hidden) = (V::zero().lt(sum), shape.without_weights(sum));
                for row in 0..shape.value_width {
                    let value = values.in_row(row, lane);
                    V::select(is_seen, V::load(value).div(sum), hidden).store(value);
                }
            }
        });
    }
}

impl Shape {
    /// Gives `apply` the site of some scores, from a key and a query on, which lie in scratch with a row for each key.
    pub(super) fn at_scores(
        &self,
        head: &Cursor,
        [key, query]: [usize; 2],
        scores: Matrix,
        apply: impl FnOnce(Site<'_>),
    ) {
        let mut key_axis = self.keys;
        key_axis.steps[OUTPUT] = scores.row * 4;
        let mut at = head.along(&self.queries, query).along(&self.keys, key);
        at.0[OUTPUT] = scores.start.cast();
        apply(Site::new(&at, &key_axis, &self.queries));
    }

    /// Scales and masks the products of some keys with a panel of transposed queries, which is as wide as `scores`.
    pub(super) unsafe fn score<V: Simd>(
        &self,
        head: &Cursor,
        queries: Range<usize>,
        keys: Range<usize>,
        panel: *mut f32,
        scores: Matrix,
    ) {
        let product = Product::new(self.matrix(head, KEYS).from(keys.start, 0), panel, self.depth);
        let (size, ahead) = ([keys.len(), scores.row as usize], &mut Prefetcher::idle(panel));
        self.at_scores(head, [keys.start, queries.start], scores, |site| {
            if !self.scores.ignores_columns(&self.queries) {
                product.sum::<V>(size, scores, false, ahead);
                self.scores.run::<V>(scores, site, [keys.len(), queries.len()]);
            } else {
                // Nothing is read by query, so the padding can be computed along with the rest.
                product.finish::<V>(size, &self.scores, site, ahead);
            }
        });
    }
}

impl Panels {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        let panel = machine.level.panel();
        let block = Partition::at_most(shape.keys.len, KEY_UNIT, (2304 / panel).max(72)).longest();
        // Keys and values that do not stay in the cache are fetched once for several panels.
        let (panels, bytes) =
            (shape.queries.len.div_ceil(panel), shape.keys.len * (shape.depth + shape.value_width) * 4);
        let plenty = volume(&shape.batch) * panels / (8 * machine.threads);
        let together = if bytes > machine.cache_bytes / 4 { plenty.clamp(1, MOST_TOGETHER) } else { 1 };
        Self {
            shape,
            panel,
            block: block.next_multiple_of(KEY_UNIT),
            groups: Partition::at_most(panels, 1, together),
        }
    }

    /// The queries from `first` on, and their transposed rows and values in scratch.
    fn panel(&self, first: usize, scratch: *mut f32, lanes: usize) -> Panel {
        let count = self.panel.min(self.shape.queries.len - first);
        let width = count.next_multiple_of(lanes);
        let [q, values] = [0, self.shape.depth].map(|row| Matrix::dense(scratch.at(row * width), width));
        Panel {
            first,
            count,
            q,
            values,
            queries: Queries::new(&self.shape, first..first + count),
            has_values: false,
        }
    }

    /// Takes some more keys into account. `scores` has room for them.
    unsafe fn attend<V: Simd>(&self, panel: &mut Panel, head: &Cursor, keys: Range<usize>, scores: *mut f32) {
        let (shape, width) = (&self.shape, panel.q.row as usize);
        let (ahead, scores) = (&mut Prefetcher::idle(scores), Matrix::dense(scores, width));
        shape.score::<V>(head, panel.first..panel.first + panel.count, keys.clone(), panel.q.start, scores);
        let resumes = core::mem::replace(&mut panel.has_values, true);
        panel.queries.weigh::<V>(
            scores,
            keys.clone(),
            panel.values,
            if resumes { shape.value_width } else { 0 },
        );
        let values = shape.matrix(head, VALUES).from(keys.start, 0).transposed();
        Product::new(values, scores.start, keys.len()).sum::<V>(
            [shape.value_width, width],
            panel.values,
            resumes,
            ahead,
        );
    }
}

struct Panel {
    first: usize,
    count: usize,
    q: Matrix,
    values: Matrix,
    queries: Queries,
    has_values: bool,
}

impl Tasks for Panels {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.groups.parts
    }

    fn scratch(&self) -> usize {
        self.panel * (self.groups.longest() * (self.shape.depth + self.shape.value_width) + self.block)
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scores: *mut f32) {
        let shape = &self.shape;
        let Shape { depth, value_width, .. } = *shape;
        let (head, group) = (
            origin.within(&shape.batch, task / self.groups.parts),
            self.groups.part(task % self.groups.parts),
        );
        let mut panels = [const { None }; MOST_TOGETHER];
        let mut seen = Range { start: shape.keys.len, end: 0 };
        for (place, index) in group.enumerate() {
            let scratch = scores.at(V::PANEL * (self.block + place * (depth + value_width)));
            let panel = panels[place].insert(self.panel(index * V::PANEL, scratch, V::LANES));
            let queries = shape.matrix(&head, QUERIES).from(panel.first, 0);
            copy_padded::<V>(queries.transposed(), panel.q, [depth, panel.count]);
            seen =
                seen.start.min(panel.queries.seen_by_any.start)..seen.end.max(panel.queries.seen_by_any.end);
        }
        let blocks = Partition::at_most(seen.len(), KEY_UNIT, self.block);
        for block in (0..blocks.parts).map(|block| blocks.part(block)) {
            for panel in panels.iter_mut().flatten() {
                let own = &panel.queries.seen_by_any;
                let keys = own.start.max(seen.start + block.start)..own.end.min(seen.start + block.end);
                if !keys.is_empty() {
                    self.attend::<V>(panel, &head, keys, scores);
                }
            }
        }
        for Panel { first, count, values, queries, has_values, .. } in panels.iter_mut().flatten() {
            if !*has_values {
                values.start.cast::<u8>().write_bytes(0, value_width * values.row as usize * 4);
            }
            queries.normalise::<V>(*values, shape);
            let output = shape.matrix(&head, OUTPUT).from(*first, 0);
            copy_matrix::<V>(values.transposed(), output, [*count, value_width]);
        }
    }
}
