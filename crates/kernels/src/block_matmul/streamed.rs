//! One or two rows times packed weights, which are read once, at the speed of memory.

use super::operands::{CODES, INPUT, SCALES, Shape, ZEROS, with_bits};
use super::rounded::Rounded;
use crate::Machine;
use crate::address::Address;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, Site};
use crate::nest::{Cursor, Partition, chunks, volume};
use crate::simd::dot::{Dot, with_dot};
use crate::simd::{Lanewise, MAX_LANES, Simd, for_vectors};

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
    /// If it is rounded: for each word, its scale and the negated sum of its bytes.
    scales: *mut f32,
    sums: *mut f32,
}

impl Streamed {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        let cycles = shape.cycles(machine);
        let parts = machine
            .tasks_for(cycles)
            .min(machine.threads_for(cycles) * (1 + shape.columns.len / COLUMNS / 2));
        let run: Run = with_dot!(machine.level, D => with_bits!(shape.bits, BITS => match shape.rounds_input {
            true => Self::run_with::<D, BITS, true>,
            false => Self::run_with::<D, BITS, false>,
        }));
        Self { columns: Partition::new(shape.columns.len, MAX_LANES, parts), shape, run }
    }

    /// The floats of a row, of the widened scales or zero points of one stream, and of a row's sums.
    fn lens(&self) -> [usize; 3] {
        let (shape, words) = (&self.shape, self.shape.words().next_multiple_of(MAX_LANES));
        let row = if shape.rounds_input { Rounded::len(shape) + 2 * words } else { 32 / shape.bits * words };
        [row, shape.blocks.next_multiple_of(MAX_LANES), self.columns.longest().min(COLUMNS)]
    }

    unsafe fn stage<D: Dot, const BITS: usize>(&self, from: *mut f32, to: *mut f32) -> Row {
        let (shape, plane_len) = (&self.shape, self.shape.words().next_multiple_of(MAX_LANES));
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
            scales.at(word).write_unaligned(if word < shape.words() {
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
                    D::V::zero().sub(D::total(sum).ints_to_floats()).store(sums.at(word));
                }
            },
        );
        Row { planes: to, plane_len, scales, sums }
    }

    unsafe fn run_with<D: Dot, const BITS: usize, const IS_ROUNDED: bool>(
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
        let stage = |row: usize| {
            self.stage::<D, BITS>(
                origin.floats(INPUT).step(row, shape.rows.stride(INPUT)),
                scratch.at(row * row_len),
            )
        };
        let first = stage(0);
        let rows = [first, if height > 1 { stage(1) } else { first }];
        let zero = if shape.has_one_zero { shape.first_zero(origin) } else { 0.0 };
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
                            zeros: match shape.has_one_zero {
                                true => None,
                                false => Some(shape.floats::<D::V>(
                                    origin,
                                    ZEROS,
                                    streams,
                                    0..shape.blocks,
                                    spare.from(STREAMS, 0),
                                )),
                            },
                            zero,
                        };
                        for row in 0..height {
                            let dots = weights.dots::<D, BITS, IS_ROUNDED>(shape, rows[row % 2]);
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
    zeros: Option<Matrix>,
    zero: f32,
}

impl Weights {
    #[inline(always)]
    unsafe fn dots<D: Dot, const BITS: usize, const IS_ROUNDED: bool>(
        &self,
        shape: &Shape,
        row: Row,
    ) -> [D::V; STREAMS] {
        let (per_block, mut totals) = ((shape.block * BITS / 32).ilog2(), [D::V::zero(); STREAMS]);
        let owners = D::V::counting_from(0.0).floats_to_ints().shift_right(per_block as usize);
        for_vectors!(D::V, shape.words(), |word, count| {
            let (block, blocks) = (word >> per_block, shape.blocks - (word >> per_block));
            for stream in 0..STREAMS {
                let words = D::V::load_up_to(self.codes.in_row(stream, 4 * word).cast(), count);
                let scale = D::V::load_up_to(self.scales.in_row(stream, block), blocks).permute(owners);
                let zero = match self.zeros {
                    Some(zeros) => D::V::load_up_to(zeros.in_row(stream, block), blocks).permute(owners),
                    None => D::V::splat(self.zero),
                };
                let mut sum = D::V::zero();
                for plane in 0..if IS_ROUNDED { 8 } else { 32 } / BITS {
                    let (input, shifted) = (
                        D::V::load(row.planes.at(plane * row.plane_len + word)),
                        words.shift_right(plane * BITS),
                    );
                    let mask = (1i32 << BITS) - 1;
                    sum = match (IS_ROUNDED, BITS) {
                        (true, 8) => D::add_codes(sum, words, input),
                        (true, _) => D::add_nibbles(
                            sum,
                            shifted.and(D::V::splat_int(mask.wrapping_mul(0x0101_0101))),
                            input,
                        ),
                        (false, _) => {
                            shifted.and(D::V::splat_int(mask)).ints_to_floats().sub(zero).mul_add(input, sum)
                        }
                    };
                }
                totals[stream] = if IS_ROUNDED {
                    let steps = zero.mul_add(
                        D::V::load(row.sums.at(word)),
                        if BITS == 8 { sum } else { D::total(sum) }.ints_to_floats(),
                    );
                    steps.mul_add(scale.mul(D::V::load(row.scales.at(word))), totals[stream])
                } else {
                    sum.mul_add(scale, totals[stream])
                };
            }
        });
        totals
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
