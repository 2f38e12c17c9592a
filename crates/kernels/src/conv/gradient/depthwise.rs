//! The weight gradient of a depthwise convolution, vectorised over channels.

use super::shape::Shape;
use crate::Machine;
use crate::kernel::Tasks;
use crate::matrix::{Matrix, copy_matrix};
use crate::nest::{Cursor, Partition};
use crate::simd::{LINE, Simd, for_vectors, vectorised};

pub(super) struct Depthwise {
    shape: Shape,
    channels: Partition,
    pub(super) threads: usize,
}

impl Depthwise {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        // Few enough that the lines under a window stay in the cache, and enough to read memory in long runs.
        const MOST_CHANNELS: usize = 256;
        let terms = [shape.lines(), shape.sides[2].positions, shape.taps()];
        let threads = machine.threads_for(
            terms.into_iter().fold(shape.groups.div_ceil(machine.level.lanes()), usize::saturating_mul),
        );
        let parts = shape.groups.div_ceil(MOST_CHANNELS).next_multiple_of(threads);
        Self { channels: Partition::new(shape.groups, LINE, parts), shape, threads }
    }
}

/// Adds to a row of sums, which is padded to whole vectors, the products of two matrices' columns.
unsafe fn add_products<V: Simd>(a: Matrix, b: Matrix, [rows, columns]: [usize; 2], sums: Matrix) {
    const CHAINS: usize = 4;
    vectorised!(V, {
        for_vectors!(V, columns, |at, count| {
            let mut partial = [V::zero(); CHAINS];
            let mut row = 0;
            while row < rows {
                for chain in 0..CHAINS {
                    if row + chain < rows {
                        let term = V::load_up_to(a.in_row(row + chain, at), count);
                        partial[chain] =
                            term.mul_add(V::load_up_to(b.in_row(row + chain, at), count), partial[chain]);
                    }
                }
                row += CHAINS;
            }
            let total = partial[0].add(partial[1]).add(partial[2].add(partial[3]));
            V::load(sums.in_row(0, at)).add(total).store(sums.in_row(0, at));
        });
    });
}

impl Tasks for Depthwise {
    fn count(&self) -> usize {
        self.channels.parts
    }

    fn scratch(&self) -> usize {
        self.shape.taps() * self.channels.longest().next_multiple_of(LINE)
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let (shape, channels) = (&self.shape, self.channels.part(task));
        let ([planes, down, across], sums) =
            (&shape.sides, Matrix::dense(scratch, channels.len().next_multiple_of(LINE)));
        scratch.cast::<u8>().write_bytes(0, self.scratch() * 4);
        for line in 0..shape.lines() {
            let (place, gradient) =
                (shape.line(line), shape.gradient(origin).from(line * across.positions, channels.start));
            for x in 0..across.taps {
                let pixels = across.meeting(x);
                for z in (0..planes.taps).filter(|&z| planes.is_inside(z, place[1])) {
                    for y in (0..down.taps).filter(|&y| down.is_inside(y, place[2])) {
                        let met = shape.met(origin, place, [z, y, x]).from(pixels.start, channels.start);
                        let sums = sums.from((z * down.taps + y) * across.taps + x, 0);
                        add_products::<V>(
                            met,
                            gradient.from(pixels.start, 0),
                            [pixels.len(), channels.len()],
                            sums,
                        );
                    }
                }
            }
        }
        for tap in 0..shape.taps() {
            let to = shape.output(origin, shape.tap(tap)).from(channels.start, 0).transposed();
            copy_matrix::<V>(sums.from(tap, 0), to, [1, channels.len()]);
        }
    }
}
