//! The gradient of 3 x 3 weights by the transpose of Winograd's method: 36 products for 4 x 4 pixels, not 144.
//!
//! A task has some channels of the input and some of the gradient. It transforms a few patches of both at a time,
//! and at each of the 6 x 6 points adds their product to its sums. Those are transformed back once, at the end.

use std::ops::Range;

use super::Shape;
use crate::Machine;
use crate::conv::transforms::{self, both_ways};
use crate::gemm::{Lookahead, Product, panel_at};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, copy_matrix};
use crate::nest::{Address, Cursor, Cut, pieces};
use crate::simd::{LINE, Local, MAX_LANES, Simd, vectorised};

/// The sides of a patch of the gradient, and of one of the input.
const M: usize = 4;
const N: usize = M + 2;
/// The patches that are transformed before they are multiplied.
const PATCHES: usize = 32;
/// The floats of scratch that a thread may have even if the operands are smaller.
const ALWAYS_ALLOWED: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Patches down and across an image.
    grid: [usize; 2],
    outputs: Cut,
    inputs: Cut,
    /// The most of each in a task, in whole vectors.
    size: [usize; 2],
    pub(super) threads: usize,
}

impl Plan {
    /// The best plan, if it beats the direct method.
    pub(super) fn choose(shape: &Shape, machine: &Machine) -> Option<Self> {
        let ([planes, image @ ..], lanes) = (&shape.sides, machine.level.lanes());
        let is_flat = (planes.taps, planes.positions, planes.len, planes.pad) == (1, 1, 1, 0);
        let is_dense = image.iter().all(|side| (side.taps, side.stride, side.dilation) == (3, 1, 1));
        if !is_flat
            || !is_dense
            || (shape.groups, shape.input_steps[1]) != (1, 1)
            || shape.inputs.min(shape.outputs) < 8
        {
            return None;
        }
        let grid = image.each_ref().map(|side| side.positions.div_ceil(M));
        let (patches, pixels) = (shape.images * grid[0] * grid[1], shape.lines() * image[1].positions);
        let direct = pixels.saturating_mul(9 * shape.outputs * shape.inputs.div_ceil(lanes) / 2);
        let threads = machine.threads_for(direct / 4);
        let sizes = [16, 32, 48, 64];
        let plans =
            sizes.into_iter().flat_map(|rows| sizes.map(|columns| (rows, columns))).map(|(rows, columns)| {
                let (outputs, inputs) =
                    (Cut::at_most(shape.outputs, LINE, rows), Cut::at_most(shape.inputs, LINE, columns));
                Self {
                    grid,
                    outputs,
                    inputs,
                    size: [outputs, inputs].map(|cut| cut.longest().next_multiple_of(lanes)),
                    threads,
                }
            });
        let cycles = |plan: &Self| {
            let [rows, columns] = plan.size;
            // Short products run at two thirds of the peak, and what overflows the cache costs more.
            let products = N * N * rows * columns / lanes
                * if plan.scratch() * 4 > machine.cache_bytes { 7 } else { 6 }
                / 8;
            let task =
                patches.saturating_mul(products + N * N * 5 * (rows + columns) / lanes) + 24 * rows * columns;
            task.saturating_mul((plan.outputs.parts * plan.inputs.parts).div_ceil(threads))
        };
        let floats = pixels
            .saturating_mul(shape.inputs + shape.outputs)
            .saturating_add(9 * shape.inputs * shape.outputs);
        let room = (floats / threads).max(ALWAYS_ALLOWED).min(machine.scratch_limit / 4 / threads);
        plans
            .filter(|plan| plan.scratch() <= room)
            .min_by_key(cycles)
            .filter(|plan| cycles(plan) < direct / threads)
    }

    /// The floats for one point: of the gradient's patches, of the input's, and of the sums. The odd line
    /// keeps the points out of each other's cache sets.
    fn point_floats(&self) -> [usize; 3] {
        let [rows, columns] = self.size;
        [PATCHES * rows, PATCHES * columns, rows * columns]
            .map(|floats| floats.next_multiple_of(2 * LINE) + LINE)
    }

    fn scratch(&self) -> usize {
        N * N * self.point_floats().iter().sum::<usize>()
    }
}

pub(super) struct Winograd {
    pub(super) shape: Shape,
    pub(super) plan: Plan,
}

/// The pixels of a patch, and which of its lines and pixels are inside the image.
struct Patch {
    pixels: Matrix,
    inside: [Range<usize>; 2],
}

impl Patch {
    /// Transforms some channels. `to` gives the first point's place for a channel, and the others are `point` apart.
    #[inline(always)]
    unsafe fn transform<V: Simd, const SIDE: usize>(
        &self,
        channels: usize,
        point: usize,
        to: impl Fn(usize) -> *mut f32,
        one_way: impl Fn([V; SIDE]) -> [V; N] + Copy,
    ) {
        let mut padded = Local::<{ N * N * MAX_LANES }>::new();
        let padded = Matrix::new(padded.start(), [(SIDE * V::LANES) as isize, V::LANES as isize]);
        let is_whole = self.inside.iter().all(|inside| inside.len() == SIDE);
        if !is_whole || !channels.is_multiple_of(V::LANES) {
            (0..SIDE * SIDE).for_each(|pixel| V::zero().store(padded.start.at(pixel * V::LANES)));
        }
        for (at, count) in pieces(0..channels, V::LANES) {
            let (mut from, to) = (Matrix { start: self.pixels.start.at(at), ..self.pixels }, to(at));
            if !is_whole || count < V::LANES {
                for y in self.inside[0].clone() {
                    for x in self.inside[1].clone() {
                        V::load_up_to(from.at(y, x), count).store(padded.at(y, x));
                    }
                }
                from = padded;
            }
            both_ways(
                #[inline(always)]
                |y, x| V::load(from.at(y, x)),
                one_way,
                #[inline(always)]
                |y, x, value| value.store(to.at((y * N + x) * point)),
            );
        }
    }
}

impl Winograd {
    /// A patch of the gradient and the one of the input that it meets, each from a channel on.
    fn patches(&self, origin: &Cursor, number: usize, channels: [usize; 2]) -> [Patch; 2] {
        let (shape, [down, across]) = (&self.shape, self.plan.grid);
        let (image, corner) = (number / across / down, [number / across % down * M, number % across * M]);
        let [_, lines, pixels] = &shape.sides;
        let gradient = shape
            .gradient(origin)
            .from((image * lines.positions + corner[0]) * pixels.positions + corner[1], channels[0]);
        let input = shape.met(origin, [image, 0, corner[0]], [0; 3]).from(corner[1], channels[1]);
        let sides = [(lines, corner[0]), (pixels, corner[1])];
        [
            Patch {
                pixels: Matrix::new(gradient.start, [gradient.row * pixels.positions as isize, gradient.row]),
                inside: sides.map(|(side, first)| 0..M.min(side.positions - first)),
            },
            Patch {
                pixels: Matrix::new(input.start, [lines.input_step, pixels.input_step]),
                inside: sides.map(|(side, first)| {
                    side.pad.saturating_sub(first).min(N)..(side.pad + side.len).saturating_sub(first).min(N)
                }),
            },
        ]
    }

    /// Transforms the sums back, and writes them.
    unsafe fn write<V: Simd>(
        &self,
        origin: &Cursor,
        sums: Matrix,
        point: usize,
        [outputs, inputs]: [Range<usize>; 2],
    ) {
        const WIDEST: usize = 64;
        let mut taps = Local::<{ 9 * WIDEST }>::new();
        let (taps, channels) = (Matrix::dense(taps.start(), WIDEST), inputs.len());
        let [_, down, across] = self.shape.sides.map(|side| side.tap_step);
        for (row, output) in outputs.enumerate() {
            vectorised!(V, {
                for at in (0..channels).step_by(V::LANES) {
                    both_ways(
                        #[inline(always)]
                        |y, x| V::load(sums.in_row(row, at).at((y * N + x) * point)),
                        #[inline(always)]
                        |points| transforms::taps_transposed(points),
                        #[inline(always)]
                        |y, x, value| value.store(taps.in_row(3 * y + x, at)),
                    );
                }
            });
            let to = self.shape.output(origin, [0; 3]).from(output, inputs.start);
            let lines = if down == 3 * across { 1 } else { 3 };
            for line in 0..lines {
                let to = Matrix::new(to.start.step(line, down), [across, to.column]);
                copy_matrix::<V>(taps.from(3 * line, 0), to, [9 / lines, channels]);
            }
        }
    }
}

impl Tasks for Winograd {
    fn count(&self) -> usize {
        self.plan.outputs.parts * self.plan.inputs.parts
    }

    fn scratch(&self) -> usize {
        self.plan.scratch()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let plan = &self.plan;
        let (outputs, inputs) =
            (plan.outputs.part(task / plan.inputs.parts), plan.inputs.part(task % plan.inputs.parts));
        let ([left_point, right_point, sum_point], [rows, columns]) =
            (plan.point_floats(), [outputs.len(), inputs.len()]);
        let (left, right) = (Matrix::dense(scratch, plan.size[0]), scratch.at(N * N * left_point));
        let sums = Matrix::dense(right.at(N * N * right_point), plan.size[1]);
        for (first, count) in pieces(0..self.shape.images * plan.grid[0] * plan.grid[1], PATCHES) {
            for patch in 0..count {
                let [gradient, input] = self.patches(origin, first + patch, [outputs.start, inputs.start]);
                let in_panels = move |at: usize| {
                    panel_at::<V>(right, [count, columns], at - at % V::PANEL).in_row(patch, at % V::PANEL)
                };
                vectorised!(V, {
                    gradient.transform::<V, M>(
                        rows,
                        left_point,
                        |at| left.in_row(patch, at),
                        #[inline(always)]
                        |pixels| transforms::output_transposed(pixels),
                    );
                    input.transform::<V, N>(
                        columns,
                        right_point,
                        in_panels,
                        #[inline(always)]
                        |pixels| transforms::input(pixels),
                    );
                });
            }
            for point in 0..N * N {
                let left = Matrix { start: left.start.at(point * left_point), ..left }.transposed();
                let sums = Matrix { start: sums.start.at(point * sum_point), ..sums };
                Product::new(left, right.at(point * right_point), count).sum::<V>(
                    [rows, columns],
                    sums,
                    first > 0,
                    &mut Lookahead::idle(scratch),
                );
            }
        }
        self.write::<V>(origin, sums, sum_point, [outputs, inputs]);
    }
}
