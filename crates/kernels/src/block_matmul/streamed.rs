//! One or two rows times packed weights, which are read once, at the speed of memory.

use super::operands::{CODES, INPUT, SCALES, Shape, ZEROS, with_bits};
use super::rounded::Rounded;
use crate::Machine;
use crate::address::Address;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site};
use crate::nest::{Cursor, Partition, chunks, volume};
use crate::simd::dot::{Dot, with_dot};
use crate::simd::{Lanewise, MAX_LANES, Simd};

/// Rows of weights that are read together, far apart, as memory serves them fastest.
const STREAMS: usize = 4;
/// The most columns whose sums are held.
const COLUMNS: usize = 1024;

type Run = unsafe fn(&Streamed, usize, &Cursor, *mut f32);

pub(super) struct Streamed {
    shape: Shape,
    columns: Partition,
    run: Run,
}

/// A row of the input, in the order of the codes.
#[derive(Clone, Copy)]
struct Row {
    planes: *mut f32,
    plane_len: usize,
    /// If it is rounded: for each word, its scale and the negated sum of its bytes. That is multiplied by the zero point if
    /// there is only one.
    scales: *mut f32,
    sums: *mut f32,
}

impl Streamed {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        let cycles = shape.cycles(machine);
        let parts = machine
            .tasks_for(cycles)
            .min(machine.threads_for(cycles) * (1 + shape.columns.len / COLUMNS / 2));
        let run: Run = with_dot!(machine.level, D => with_bits!(shape.bits, BITS => match (shape.rounds_input, shape.has_one_zero) {
            (true, true) => Self::run_with::<D, BITS, true, true>,
            (true, false) => Self::run_with::<D, BITS, true, false>,
            (false, true) => Self::run_with::<D, BITS, false, true>,
            (false, false) => Self::run_with::<D, BITS, false, false>,
        }));
        Self { columns: Partition::new(shape.columns.len, MAX_LANES, parts), shape, run }
    }

    /// The floats of a row, of the widened scales or zero points of one stream, and of a row's sums.
    fn lens(&self) -> [usize; 3] {
        let (shape, words) = (&self.shape, self.shape.words.next_multiple_of(MAX_LANES));
        let row = if shape.rounds_input { Rounded::len(shape) + 2 * words } else { 32 / shape.bits * words };
        [row, shape.blocks.next_multiple_of(MAX_LANES), self.columns.longest().min(COLUMNS)]
    }

    unsafe fn stage<D: Dot, const BITS: usize>(&self, from: *mut f32, to: *mut f32, zero: f32) -> Row {
        let (shape, plane_len) = (&self.shape, self.shape.words.next_multiple_of(MAX_LANES));
        if !shape.rounds_input {
            to.cast::<u8>().write_bytes(0, 4 * self.lens()[0]);
            for at in 0..shape.depth {
                to.at(at % (32 / BITS) * plane_len + at / (32 / BITS))
                    .write_unaligned(from.at(at).read_unaligned());
            }
            return Row { planes: to, plane_len, scales: to, sums: to };
        }
        let (rounded, scales) = (Rounded::at(shape, to), to.at(Rounded::len(shape)));
        rounded.fill::<D::V, BITS>(shape, from);
        let (sums, per_run) = (scales.at(plane_len), (shape.run() * BITS / 32).ilog2());
        for word in 0..plane_len {
            scales.at(word).write_unaligned(if word < shape.words {
                rounded.runs.at(word >> per_run).read_unaligned()[0]
            } else {
                0.0
            });
        }
        D::enter(
            #[inline(always)]
            move || {
                for word in (0..plane_len).step_by(D::V::LANES) {
                    let mut sum = D::V::zero();
                    for plane in 0..8 / BITS {
                        sum = D::add_nibbles(
                            sum,
                            D::V::splat_int(0x0101_0101),
                            D::V::load(to.at(plane * plane_len + word)),
                        );
                    }
                    D::total(sum).ints_to_floats().mul(D::V::splat(-zero)).store(sums.at(word));
                }
            },
        );
        Row { planes: to, plane_len, scales, sums }
    }

    unsafe fn run_with<D: Dot, const BITS: usize, const IS_ROUNDED: bool, const HAS_ONE_ZERO: bool>(
        &self,
        task: usize,
        origin: &Cursor,
        scratch: *mut f32,
    ) {
        let (shape, [row_len, blocks_len, sums_len]) = (&self.shape, self.lens());
        let (origin, columns) = (
            &origin.within(&shape.batch, task / self.columns.parts),
            self.columns.part(task % self.columns.parts),
        );
        let spare = Matrix::dense(scratch.at(shape.rows.len * row_len), blocks_len);
        let (sums, height) = (Matrix::dense(spare.in_row(2 * STREAMS, 0), sums_len), shape.rows.len);
        let zero = if shape.has_one_zero { shape.first_zero(origin) } else { 1.0 };
        let stage = |row: usize| {
            self.stage::<D, BITS>(
                origin.floats(INPUT).step(row, shape.rows.stride(INPUT)),
                scratch.at(row * row_len),
                zero,
            )
        };
        let first = stage(0);
        let rows = [first, if height > 1 { stage(1) } else { first }];

        for (start, width) in chunks(columns, COLUMNS) {
            // The last streams go back to overlap, and fewer columns than streams are each read by all of them.
            let apart = width / STREAMS;
            let spread = if apart == 0 { width } else { width - (STREAMS - 1) * apart };
            D::enter(
                #[inline(always)]
                move || {
                    for column in 0..spread {
                        let streams = [start + column, STREAMS, apart];
                        let step = shape.columns.steps[CODES];
                        let weights = Weights {
                            codes: Matrix::new(
                                origin.0[CODES].step(start + column, step),
                                [step * apart as isize, 1],
                            ),
                            scales: shape.floats::<D::V>(origin, SCALES, streams, 0..shape.blocks, spare),
                            zeros: match HAS_ONE_ZERO {
                                true => spare,
                                false => shape.floats::<D::V>(
                                    origin,
                                    ZEROS,
                                    streams,
                                    0..shape.blocks,
                                    spare.from(STREAMS, 0),
                                ),
                            },
                            zero,
                        };
                        for row in 0..height {
                            let dots =
                                weights.dots::<D, BITS, IS_ROUNDED, HAS_ONE_ZERO>(shape, rows[row % 2]);
                            for stream in 0..STREAMS {
                                sums.in_row(row, column + stream * apart).write_unaligned(dots[stream].sum());
                            }
                        }
                    }
                },
            );
            shape.finish.run::<D::V>(
                sums,
                Site::new(origin, &shape.rows, &shape.columns).from(0, start),
                [height, width],
            );
        }
    }
}

/// A row of weights for each stream.
struct Weights {
    codes: Matrix<u8>,
    scales: Matrix,
    /// Those of each block, unless all have `zero`.
    zeros: Matrix,
    zero: f32,
}

impl Weights {
    #[inline(always)]
    unsafe fn dots<D: Dot, const BITS: usize, const IS_ROUNDED: bool, const HAS_ONE_ZERO: bool>(
        &self,
        shape: &Shape,
        row: Row,
    ) -> [D::V; STREAMS] {
        let (per_block, mut totals) = ((shape.block * BITS / 32).ilog2(), [D::V::zero(); STREAMS]);
        let (owners, lanes) =
            (D::V::counting_from(0.0).floats_to_ints().shift_right(per_block as usize), D::V::LANES);
        // The loop is limited by its number of instructions, so each case of partial loads has its own copy.
        macro_rules! add_words {
            ($word:expr, $count:expr, |$from:ident, $block:ident| $load:expr) => {{
                let $block = $word >> per_block;
                for stream in 0..STREAMS {
                    let words = D::V::load_up_to(self.codes.in_row(stream, 4 * $word).cast(), $count);
                    let $from = self.scales.in_row(stream, $block);
                    let (scale, $from) = ($load.permute(owners), self.zeros.in_row(stream, $block));
                    let zero = if HAS_ONE_ZERO { D::V::splat(self.zero) } else { $load.permute(owners) };
                    let total = &mut totals[stream];
                    *total =
                        row.add::<D, BITS, IS_ROUNDED, HAS_ONE_ZERO>($word, [words, scale, zero, *total]);
                }
            }};
        }
        let (whole, mut word) = (shape.words - shape.words % lanes, 0);
        while word < whole.min(shape.blocks.saturating_sub(lanes - 1) << per_block) {
            add_words!(word, lanes, |from, block| D::V::load(from));
            word += lanes;
        }
        while word < whole {
            add_words!(word, lanes, |from, block| D::V::load_partial(from, shape.blocks - block));
            word += lanes;
        }
        if word < shape.words {
            add_words!(word, shape.words % lanes, |from, block| D::V::load_up_to(from, shape.blocks - block));
        }
        totals
    }
}

impl Row {
    /// Adds its products with a vector of words, from this one on, to a total.
    #[inline(always)]
    unsafe fn add<D: Dot, const BITS: usize, const IS_ROUNDED: bool, const HAS_ONE_ZERO: bool>(
        self,
        word: usize,
        [words, scale, zero, total]: [D::V; 4],
    ) -> D::V {
        let (mut sum, mask) = (D::V::zero(), (1i32 << BITS) - 1);
        for plane in 0..if IS_ROUNDED { 8 } else { 32 } / BITS {
            let (input, shifted) =
                (D::V::load(self.planes.at(plane * self.plane_len + word)), words.shift_right(plane * BITS));
            sum = match (IS_ROUNDED, BITS) {
                (true, 8) => D::add_codes(sum, words, input),
                (true, _) => {
                    D::add_nibbles(sum, shifted.and(D::V::splat_int(mask.wrapping_mul(0x0101_0101))), input)
                }
                (false, _) => {
                    shifted.and(D::V::splat_int(mask)).ints_to_floats().sub(zero).mul_add(input, sum)
                }
            };
        }
        if !IS_ROUNDED {
            return sum.mul_add(scale, total);
        }
        let (products, sums) =
            (if BITS == 8 { sum } else { D::total(sum) }.ints_to_floats(), D::V::load(self.sums.at(word)));
        let steps = if HAS_ONE_ZERO { products.add(sums) } else { zero.mul_add(sums, products) };
        steps.mul_add(scale.mul(D::V::load(self.scales.at(word))), total)
    }
}

impl Tasks for Streamed {
    fn count(&self) -> usize {
        volume(&self.shape.batch) * self.columns.parts
    }

    fn scratch(&self) -> usize {
        let [row, blocks, sums] = self.lens();
        self.shape.rows.len * (row + sums) + 2 * STREAMS * blocks
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        (self.run)(self, task, origin, scratch);
    }
}
