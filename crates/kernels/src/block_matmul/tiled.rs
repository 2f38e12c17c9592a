//! Many rows times packed weights, which are unpacked into scratch a part of a panel at a time.

use core::ops::Range;

use super::operands::{CODES, INPUT, SCALES, Shape, ZEROS, with_bits};
use super::rounded::Rounded;
use crate::Machine;
use crate::address::Address;
use crate::gemm::{Prefetcher, Product, TILE_ROWS, tile_rows};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site, copy_padded};
use crate::nest::{Cursor, Partition, chunks, volume};
use crate::simd::dot::{Dot, with_dot};
use crate::simd::{Lanewise, MAX_LANES, Simd, StackBuffer, for_tile, vectorised};

/// The floats of a part of a panel, which is two vectors wide.
const PANEL_FLOATS: usize = 4096;
/// The most of the depth that such a part has, and so the most blocks.
const MAX_DEPTH: usize = 256;
const MAX_BLOCKS: usize = MAX_DEPTH / 16;

type Run = unsafe fn(&Tiled, usize, &Cursor, *mut f32);

pub(super) struct Tiled {
    shape: Shape,
    rows: Partition,
    columns: Partition,
    /// The columns and the depth of a part of a panel.
    width: usize,
    depth: usize,
    run: Run,
}

/// A part of a panel, transposed so that a vector holds one word, scale or zero point of each column.
struct Part {
    depths: Range<usize>,
    /// Two vectors wide, like the others.
    words: Matrix,
    /// A row for each block that the part meets.
    scales: Matrix,
    zeros: Matrix,
}

impl Tiled {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        /// Unpacking costs as much as a few rows, so a task has up to this many.
        const MOST_ROWS: usize = 22 * TILE_ROWS;
        const ROUNDED_FLOATS: usize = 1 << 14;
        let (cycles, width) = (shape.cycles(machine), 2 * machine.level.lanes());
        let (threads, wanted) =
            (machine.threads_for(cycles), machine.tasks_for(cycles).div_ceil(volume(&shape.batch).max(1)));
        let most = if shape.rounds_input {
            (ROUNDED_FLOATS / Rounded::len(&shape).max(1)).clamp(4 * TILE_ROWS, MOST_ROWS)
        } else {
            MOST_ROWS
        };
        let rows = Partition::at_most(shape.rows.len, TILE_ROWS, most);
        // Each task rounds its rows anew, so then there are few tasks across, and none if the rows divide well.
        let (rows, across) = match shape.rounds_input {
            true if shape.rows.len >= 4 * TILE_ROWS * threads => {
                (Partition::new(shape.rows.len, 2, rows.parts.next_multiple_of(threads)), 1)
            }
            true => (rows, threads),
            false => (rows, wanted.div_ceil(rows.parts)),
        };
        let run: Run =
            with_dot!(machine.level, D => with_bits!(shape.bits, BITS => Self::run_with::<D, BITS>));
        Self {
            rows,
            columns: Partition::new(shape.columns.len, width, across),
            width,
            depth: (PANEL_FLOATS / width).min(MAX_DEPTH),
            shape,
            run,
        }
    }

    /// The floats of the sums, of the words, of the unpacked weights and of a rounded row.
    fn lens(&self) -> [usize; 4] {
        let (shape, part) = (&self.shape, self.depth * self.width);
        let (unpacked, row) = if shape.rounds_input { (part / 4, Rounded::len(shape)) } else { (part, 0) };
        [self.rows.longest() * self.width, part * shape.bits / 32, unpacked, row]
    }

    unsafe fn run_with<D: Dot, const BITS: usize>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (shape, [sums_len, words_len, unpacked_len, row_len], parts) =
            (&self.shape, self.lens(), self.rows.parts * self.columns.parts);
        let (origin, task) = (&origin.within(&shape.batch, task / parts), task % parts);
        let (rows, columns) =
            (self.rows.part(task / self.columns.parts), self.columns.part(task % self.columns.parts));
        let input = Matrix::new(origin.floats(INPUT), [shape.rows.stride(INPUT), 1]).from(rows.start, 0);
        let (sums, words) =
            (Matrix::dense(scratch, self.width), Matrix::dense(scratch.at(sums_len), self.width));
        let unpacked = Matrix::dense(words.start.at(words_len), self.width);
        let rounded = Matrix::dense(unpacked.start.at(unpacked_len), row_len);
        for row in (0..rows.len()).filter(|_| shape.rounds_input) {
            Rounded::at(shape, rounded.in_row(row, 0)).fill::<D::V, BITS>(shape, input.in_row(row, 0));
        }
        let mut parameters = StackBuffer::<{ 3 * MAX_BLOCKS * 2 * MAX_LANES }>::new();
        for (column, width) in chunks(columns, self.width) {
            scratch.cast::<u8>().write_bytes(0, 4 * rows.len() * self.width);
            for (first, len) in chunks(0..shape.depth, self.depth) {
                let part = self.transposed::<D::V>(
                    origin,
                    [column, width],
                    first..first + len,
                    words,
                    parameters.start(),
                );
                if shape.rounds_input {
                    part.unpack_bytes::<D::V, BITS>(shape, unpacked);
                    for (row, height) in tile_rows(rows.len()) {
                        tile_of::<D, BITS>(height)(
                            shape,
                            &part,
                            unpacked,
                            rounded.from(row, 0),
                            sums.from(row, 0),
                        );
                    }
                } else {
                    part.unpack_floats::<D::V, BITS>(shape, unpacked);
                    let product = Product {
                        width: Some(self.width),
                        ..Product::new(input.from(0, first), unpacked.start, len)
                    };
                    product.sum::<D::V>([rows.len(), self.width], sums, true, &mut Prefetcher::idle(scratch));
                }
            }
            let site = Site::new(origin, &shape.rows, &shape.columns).from(rows.start, column);
            shape.finish.run::<D::V>(sums, site, [rows.len(), width]);
        }
    }

    unsafe fn transposed<V: Simd>(
        &self,
        origin: &Cursor,
        [column, width]: [usize; 2],
        depths: Range<usize>,
        words: Matrix,
        parameters: *mut f32,
    ) -> Part {
        let (shape, step) = (&self.shape, self.shape.columns.steps[CODES]);
        let blocks = depths.start / shape.block..depths.end.div_ceil(shape.block);
        let (first, count) =
            (depths.start * shape.bits / 32, depths.len().next_multiple_of(shape.run()) * shape.bits / 32);
        let [scales, mut zeros] =
            [0, 1].map(|side| Matrix::dense(parameters.at(side * MAX_BLOCKS * self.width), self.width));
        if width < self.width {
            words.start.cast::<u8>().write_bytes(0, 4 * count * self.width);
            parameters.cast::<u8>().write_bytes(0, 4 * 2 * MAX_BLOCKS * self.width);
        }
        let codes = origin.0[CODES].step(column, step);
        copy_padded::<V>(Matrix::new(codes.cast::<f32>().at(first), [1, step / 4]), words, [count, width]);
        // The next panel's rows are too short for the processor to learn to fetch them.
        for line in (0..width).flat_map(|row| (0..4 * count).step_by(64).map(move |at| (row, at))) {
            V::prefetch(codes.step(self.width + line.0, step).at(4 * first + line.1).cast());
        }
        let spare = Matrix::dense(parameters.at(2 * MAX_BLOCKS * self.width), MAX_BLOCKS);
        for (slot, to) in
            [(SCALES, scales), (ZEROS, zeros)].into_iter().take(if shape.has_one_zero { 1 } else { 2 })
        {
            let from = shape.floats::<V>(origin, slot, [column, width, 1], blocks.clone(), spare);
            copy_padded::<V>(from.transposed(), to, [blocks.len(), width]);
        }
        if shape.has_one_zero {
            (0..self.width).for_each(|at| zeros.start.at(at).write(shape.first_zero(origin)));
            zeros.row = 0;
        }
        Part { depths, words, scales, zeros }
    }
}

impl Part {
    /// The row of the scales and the zero points that an element has, counted from the start of the part.
    #[inline(always)]
    fn block(&self, shape: &Shape, at: usize) -> usize {
        at >> shape.block.ilog2()
    }

    unsafe fn unpack_floats<V: Simd, const BITS: usize>(&self, shape: &Shape, to: Matrix) {
        vectorised!(V, {
            for word in 0..self.depths.len().div_ceil(32 / BITS) {
                let block = self.block(shape, word * 32 / BITS);
                for at in [0, V::LANES] {
                    let (scale, zero) =
                        (V::load(self.scales.in_row(block, at)), V::load(self.zeros.in_row(block, at)));
                    let words = V::load(self.words.in_row(word, at));
                    for code in 0..32 / BITS {
                        let codes = words.shift_right(code * BITS).and(V::splat_int((1 << BITS) - 1));
                        codes
                            .ints_to_floats()
                            .sub(zero)
                            .mul(scale)
                            .store(to.in_row(word * 32 / BITS + code, at));
                    }
                }
            }
        });
    }

    /// Gives each word a row for each of its planes.
    unsafe fn unpack_bytes<V: Simd, const BITS: usize>(&self, shape: &Shape, to: Matrix) {
        vectorised!(V, {
            let mask = V::splat_int(((1i32 << BITS) - 1).wrapping_mul(0x0101_0101));
            for word in 0..self.depths.len().next_multiple_of(shape.run()) * BITS / 32 {
                for at in [0, V::LANES] {
                    let words = V::load(self.words.in_row(word, at));
                    for plane in 0..8 / BITS {
                        words
                            .shift_right(plane * BITS)
                            .and(mask)
                            .store(to.in_row(word * 8 / BITS + plane, at));
                    }
                }
            }
        });
    }
}

type Tile = unsafe fn(&Shape, &Part, Matrix, Matrix, Matrix);

fn tile_of<D: Dot, const BITS: usize>(rows: usize) -> Tile {
    match rows {
        1 => tile::<D, BITS, 1>,
        2 => tile::<D, BITS, 2>,
        3 => tile::<D, BITS, 3>,
        4 => tile::<D, BITS, 4>,
        5 => tile::<D, BITS, 5>,
        _ => tile::<D, BITS, 6>,
    }
}

/// Adds `R` rounded rows times a part of a panel to the sums, run by run.
unsafe fn tile<D: Dot, const BITS: usize, const R: usize>(
    shape: &Shape,
    part: &Part,
    unpacked: Matrix,
    rows: Matrix,
    sums: Matrix,
) {
    D::enter(
        #[inline(always)]
        move || {
            let (lanes, run, first) = (D::V::LANES, shape.run(), Rounded::at(shape, rows.start));
            let (words, mut weights) = (run * BITS / 32, unpacked.start);
            let first_run = part.depths.start / run;
            for number in 0..part.depths.len().div_ceil(run) {
                let mut tile = [[D::V::zero(); 2]; R];
                for plane_and_word in 0..run / 4 {
                    let (word, plane) = (
                        (first_run + number) * words + plane_and_word / (8 / BITS),
                        plane_and_word % (8 / BITS),
                    );
                    let (codes, bytes) = (
                        [D::V::load(weights), D::V::load(weights.at(lanes))],
                        first.planes.at(plane * first.plane_len + word),
                    );
                    for row in 0..R {
                        let bytes = D::V::broadcast(bytes.step(row, rows.row));
                        for vector in 0..2 {
                            let sum = &mut tile[row][vector];
                            *sum = if BITS == 8 {
                                D::add_codes(*sum, codes[vector], bytes)
                            } else {
                                D::add_nibbles(*sum, codes[vector], bytes)
                            };
                        }
                    }
                    weights = weights.at(2 * lanes);
                }
                let (block, own) =
                    (part.block(shape, number * run), first.runs.at(first_run + number).cast::<f32>());
                for_tile!(tile, |sum, row, vector| {
                    let (own, at) = (own.step(row, rows.row), vector * lanes);
                    let products = if BITS == 8 { *sum } else { D::total(*sum) }.ints_to_floats();
                    let steps = D::V::load(part.zeros.in_row(block, at))
                        .mul_add(D::V::broadcast(own.at(1)), products);
                    let (scaled, to) =
                        (steps.mul(D::V::load(part.scales.in_row(block, at))), sums.in_row(row, at));
                    scaled.mul_add(D::V::broadcast(own), D::V::load(to)).store(to);
                });
            }
        },
    );
}

impl Tasks for Tiled {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.rows.parts * self.columns.parts
    }

    fn scratch(&self) -> usize {
        let [sums, words, unpacked, row] = self.lens();
        sums + words + unpacked + self.rows.longest() * row
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        (self.run)(self, task, origin, scratch);
    }
}
