//! A weight gradient as one product for each group, with the pixels as its depth. The columns are the taps and,
//! within each, the input's channels. What they meet is gathered straight into panels, a few pixels at a time.

use core::ops::Range;

use super::shape::Shape;
use crate::Machine;
use crate::gemm::{Blocks, Size, panel_at};
use crate::kernel::Tasks;
use crate::matrix::{Matrix, copy_matrix, zero_padding};
use crate::nest::Cursor;
use crate::simd::{Simd, for_vectors, vectorised};

pub(super) struct Direct {
    shape: Shape,
    blocks: Blocks,
}

/// Columns of one tap and one panel.
struct Run {
    tap: [usize; 3],
    channel: usize,
    /// Counted from the task's first.
    column: usize,
    len: usize,
}

impl Direct {
    pub(super) fn new(shape: Shape, machine: &Machine) -> Self {
        let (depth, columns) = (shape.lines() * shape.sides[2].positions, shape.taps() * shape.inputs);
        let size = Size { products: shape.groups, rows: shape.outputs, depth, columns, row_floats: depth };
        Self { blocks: Blocks::new(size, true, true, machine), shape }
    }

    pub(super) fn threads(&self) -> usize {
        self.blocks.threads
    }

    fn runs(&self, columns: Range<usize>, panel: usize) -> impl Iterator<Item = Run> {
        let (inputs, mut column) = (self.shape.inputs, 0);
        core::iter::from_fn(move || {
            let (tap, channel) = ((columns.start + column) / inputs, (columns.start + column) % inputs);
            let len = (inputs - channel).min(panel - column % panel).min(columns.len() - column);
            column += len;
            (len > 0).then(|| Run { tap: self.shape.tap(tap), channel, column: column - len, len })
        })
    }

    unsafe fn gather<V: Simd>(
        &self,
        origin: &Cursor,
        group: usize,
        [pixels, columns]: [Range<usize>; 2],
        panels: *mut f32,
    ) {
        let (shape, size) = (&self.shape, [pixels.len(), columns.len()]);
        let (width, last) = (shape.sides[2].positions.max(1), (columns.len() - 1) / V::PANEL * V::PANEL);
        zero_padding::<V>(panel_at::<V>(panels, size, last), [pixels.len(), columns.len() - last]);
        for run in self.runs(columns, V::PANEL).take_while(|_| !pixels.is_empty()) {
            let within = run.column % V::PANEL;
            let to = panel_at::<V>(panels, size, run.column - within).from(0, within);
            let [planes, lines, inside] = [0, 1, 2].map(|axis| shape.sides[axis].meeting(run.tap[axis]));
            let (mut place, mut x, mut row) = (shape.line(pixels.start / width), pixels.start % width, 0);
            while row < pixels.len() {
                let end = width.min(x + pixels.len() - row);
                let is_inside = planes.contains(&place[1]) && lines.contains(&place[2]);
                let [first, stop] =
                    if is_inside { [inside.start, inside.end].map(|at| at.clamp(x, end)) } else { [end; 2] };
                let from = shape.met(origin, place, run.tap).from(first, group * shape.inputs + run.channel);
                copy_matrix::<V>(from, to.from(row + first - x, 0), [stop - first, run.len]);
                clear::<V>(to.from(row, 0), [first - x, run.len]);
                clear::<V>(to.from(row + stop - x, 0), [end - stop, run.len]);
                (row, x) = (row + end - x, 0);
                place[2] += 1;
                for axis in [2, 1] {
                    if place[axis] == shape.sides[axis - 1].positions {
                        (place[axis - 1], place[axis]) = (place[axis - 1] + 1, 0);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn clear<V: Simd>(to: Matrix, [rows, columns]: [usize; 2]) {
    if rows > 0 {
        vectorised!(V, {
            for row in 0..rows {
                for_vectors!(V, columns, |at, count| {
                    V::zero().store_up_to(to.in_row(row, at), count);
                });
            }
        });
    }
}

impl Tasks for Direct {
    fn count(&self) -> usize {
        self.shape.groups * self.blocks.tasks()
    }

    fn scratch(&self) -> usize {
        self.blocks.scratch()
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32) {
        let Self { shape, blocks } = self;
        let (group, [rows, columns]) = (task / blocks.tasks(), blocks.task(task % blocks.tasks()));
        let first = group * shape.outputs + rows.start;
        let sums = blocks.multiply::<V>(
            shape.gradient(origin).from(0, first).transposed(),
            [rows.len(), columns.len()],
            |pixels, panels| self.gather::<V>(origin, group, [pixels, columns.clone()], panels),
            None,
            scratch,
        );
        for run in self.runs(columns, usize::MAX) {
            let to = shape.output(origin, run.tap).from(first, run.channel);
            copy_matrix::<V>(sums.from(0, run.column), to, [rows.len(), run.len]);
        }
    }
}
