//! Attention's backward pass, which holds the scores of a few queries at a time.
//!
//! A task is one head. It works those scores out again, with a vector across queries as in the forward pass.
//! That gives the queries' gradients whole, and adds their share to those of the keys and the values.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::forward::Attention;
use super::panels::Queries;
use super::shape::{KEYS, QUERIES, SCORES, Shape, VALUES};
use crate::address::Address;
use crate::error::{Error, Result, ensure};
use crate::expression::{CompiledEpilogue, Epilogue};
use crate::gemm::{Prefetcher, Product, Segment, pack_panels};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::matrix::{Matrix, copy_matrix, copy_padded};
use crate::nest::{Axis, Cursor, OUTPUT, chunks, volume};
use crate::simd::{Simd, vectorised};
use crate::{Expression, Kernel, Machine, View};

/// The queries that are taken together, if a panel has fewer. They are the depth of two of the products.
const TOGETHER: usize = 48;
/// The most panels that they make.
const MOST_PANELS: usize = 6;

/// The gradients of an [`Attention`]'s queries, keys and values.
///
/// The inputs are those of `forward`, and then the gradient of its result.
///
/// The output is `[.., queries + 2 * keys, max(D, Dv)]`, with any strides: a row for each query, key and value,
/// filled up with zeros. Heads that share an operand each give their own gradient of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttentionGradient {
    /// The forward pass.
    pub forward: Attention,
    /// Takes the gradient of a score back to that of the raw score. Its other inputs are those of `forward.scores`.
    pub slopes: Expression,
}

impl AttentionGradient {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (gradient, forward_inputs) =
            inputs.split_last().ok_or(Error::InputCount { expected: 4, given: 0 })?;
        let shape = self.forward.shape(forward_inputs, gradient, false)?;
        let masks = &forward_inputs[SCORES - 1..];
        let (batch, widths) = (&gradient.dims[..gradient.dims.len() - 2], [shape.depth, shape.value_width]);
        output.check_floats("attention's gradients", 2)?;
        let dims = List::joined([batch, &[shape.queries.len + 2 * shape.keys.len, widths[0].max(widths[1])]]);
        ensure!(output.dims == dims, "attention's gradients have the shape {dims:?}, not {:?}", output.dims);
        let seen = (0..shape.queries.len).map(|query| shape.visible(query).len()).sum::<usize>();
        let work = [volume(&shape.batch), seen, 3 * widths[0] + 2 * widths[1]];
        let info =
            KernelInfo::new(output, inputs)?.named("attention gradient", &[2, work[0], work[1], work[2]]);
        let threads =
            machine.threads_for(work.into_iter().fold(1, usize::saturating_mul) / machine.level.lanes());
        let (panel, lanes) = (machine.level.panel(), machine.level.lanes());
        let heads = Heads {
            slopes: Epilogue { expression: &self.slopes, inputs: masks }.compile(SCORES, &shape.queries)?,
            gradient: SCORES + masks.len(),
            outputs: Axis::of(batch, [Some(output)]),
            output_strides: output.matrix_strides(),
            together: (TOGETHER / panel).clamp(1, MOST_PANELS).min(shape.queries.len.div_ceil(panel).max(1))
                * panel,
            width: widths[0].max(widths[1]).next_multiple_of(lanes),
            shape,
        };
        Ok(info.finish(machine, threads, heads))
    }
}

struct Heads {
    shape: Shape,
    slopes: CompiledEpilogue,
    /// The slot of the result's gradient.
    gradient: usize,
    outputs: List<Axis>,
    output_strides: [isize; 2],
    together: usize,
    /// The floats in a row of sums.
    width: usize,
}

/// What a task has in scratch.
#[derive(Clone, Copy)]
struct Scratch {
    /// For each panel of queries, a row for each key that one of them sees.
    weights: *mut f32,
    slopes: *mut f32,
    /// The gradients of the keys and then of the values.
    sums: Matrix,
    /// Queries or gradients, as the product at hand wants them.
    packed: *mut f32,
}

impl Heads {
    /// Fills one panel of the weights and of the raw scores' gradients, and writes its queries' gradients.
    unsafe fn panel<V: Simd>(
        &self,
        head: &Cursor,
        queries: Range<usize>,
        keys: &Range<usize>,
        room: Scratch,
        output: Matrix,
    ) {
        let (shape, count, ahead) = (&self.shape, queries.len(), &mut Prefetcher::idle(room.packed));
        let [weights, slopes, packed] =
            [room.weights, room.slopes, room.packed].map(|start| Matrix::dense(start, V::PANEL));
        let size = [keys.len(), V::PANEL];
        let transposed = |slot, width| {
            if count < V::PANEL {
                packed.start.cast::<u8>().write_bytes(0, width * V::PANEL * 4);
            }
            copy_padded::<V>(
                shape.matrix(head, slot).from(queries.start, 0).transposed(),
                packed,
                [width, count],
            );
        };
        transposed(QUERIES, shape.depth);
        shape.score::<V>(head, queries.clone(), keys.clone(), packed.start, weights);
        let mut state = Queries::new(shape, queries.clone());
        state.weigh::<V>(weights, keys.clone(), packed, 0);

        transposed(OUTPUT, shape.value_width);
        Product::new(shape.matrix(head, VALUES).from(keys.start, 0), packed.start, shape.value_width)
            .sum::<V>(size, slopes, false, ahead);
        back_through_softmax::<V>(weights, slopes, [keys.len(), count], state.sum.as_mut_ptr(), shape);
        shape.at_scores(head, [keys.start, queries.start], slopes, |site| {
            self.slopes.run::<V>(slopes, site, [keys.len(), count])
        });

        let transposed_keys = shape.matrix(head, KEYS).from(keys.start, 0).transposed();
        Product::new(transposed_keys, slopes.start, keys.len()).sum::<V>(
            [shape.depth, V::PANEL],
            packed,
            false,
            ahead,
        );
        copy_matrix::<V>(packed.transposed(), output.from(queries.start, 0), [count, shape.depth]);
    }

    unsafe fn queries<V: Simd>(&self, head: &Cursor, queries: Range<usize>, room: Scratch, output: Matrix) {
        let shape = &self.shape;
        let seen = queries.clone().map(|query| shape.visible(query)).filter(|keys| !keys.is_empty());
        let keys = seen.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        let mut segments = [Segment { left: 0, right: 0 }; MOST_PANELS];
        for (index, (first, count)) in chunks(queries.clone(), V::PANEL).enumerate() {
            let offset = index * V::PANEL * keys.len();
            let own = Scratch { weights: room.weights.at(offset), slopes: room.slopes.at(offset), ..room };
            self.panel::<V>(head, first..first + count, &keys, own, output);
            segments[index] = Segment { left: offset as isize, right: index * V::PANEL };
        }
        let (whole, rest) = (queries.len() / V::PANEL, queries.len() % V::PANEL);
        let products = [
            (room.slopes, QUERIES, shape.depth, 0),
            (room.weights, OUTPUT, shape.value_width, shape.keys.len),
        ];
        for (left, slot, width, row) in products {
            pack_panels::<V>(
                shape.matrix(head, slot).from(queries.start, 0),
                [queries.len(), width],
                room.packed,
            );
            let product = Product::new(Matrix::dense(left, V::PANEL), room.packed, queries.len());
            let parts =
                [(&segments[..whole], V::PANEL), (&segments[whole..queries.len().div_ceil(V::PANEL)], rest)];
            for (segments, segment_len) in parts.into_iter().filter(|(segments, _)| !segments.is_empty()) {
                let (sums, ahead) = (room.sums.from(row + keys.start, 0), &mut Prefetcher::idle(room.packed));
                Product { segments, segment_len, ..product }.sum::<V>([keys.len(), width], sums, true, ahead);
            }
        }
    }
}

/// Divides the weights by their sums, and turns their gradients into those of the scores.
unsafe fn back_through_softmax<V: Simd>(
    weights: Matrix,
    slopes: Matrix,
    [keys, queries]: [usize; 2],
    sums: *mut f32,
    shape: &Shape,
) {
    vectorised!(V, {
        for lane in (0..queries).step_by(V::LANES) {
            let sum = V::load(sums.at(lane));
            let hidden = shape.without_weights(sum);
            let (factor, is_seen) = (V::splat(1.0).div(sum), V::zero().lt(sum));
            let mut means = [V::zero(); 2];
            for key in 0..keys {
                let weight = V::select(is_seen, V::load(weights.in_row(key, lane)).mul(factor), hidden);
                weight.store(weights.in_row(key, lane));
                means = [means[1], weight.mul_add(V::load(slopes.in_row(key, lane)), means[0])];
            }
            let mean = means[0].add(means[1]);
            for key in 0..keys {
                let slope = slopes.in_row(key, lane);
                V::load(slope).sub(mean).mul(V::load(weights.in_row(key, lane))).store(slope);
            }
        }
    });
}

impl Tasks for Heads {
    fn count(&self) -> usize {
        volume(&self.outputs)
    }

    fn scratch(&self) -> usize {
        2 * self.shape.keys.len * (self.together + self.width) + self.together * self.width
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (shape, keys) = (&self.shape, self.shape.keys.len);
        let output = Matrix::new(origin.within(&self.outputs, task).floats(OUTPUT), self.output_strides);
        // The forward pass's loops find the gradient where they would write the result.
        let mut head = *origin;
        head.0[OUTPUT] = origin.0[self.gradient];
        let head = head.within(&shape.batch, task);
        let sums = Matrix::dense(scratch.at(2 * keys * self.together), self.width);
        let room = Scratch {
            weights: scratch,
            slopes: scratch.at(keys * self.together),
            sums,
            packed: sums.in_row(2 * keys, 0),
        };
        sums.start.cast::<u8>().write_bytes(0, 2 * keys * self.width * 4);
        for (first, count) in chunks(0..shape.queries.len, self.together) {
            self.queries::<V>(&head, first..first + count, room, output);
        }
        let (queries, columns) = (shape.queries.len, shape.depth.max(shape.value_width));
        copy_matrix::<V>(sums, output.from(queries, 0), [2 * keys, columns]);
        let mut zero = 0.0;
        let zeros = Matrix::new(&raw mut zero, [0, 0]);
        copy_matrix::<V>(zeros, output.from(0, shape.depth), [queries, columns - shape.depth]);
    }
}
