//! The checked sizes and strides of a weight gradient, which both methods work from.

use core::ops::Range;

use crate::address::Address;
use crate::matrix::Matrix;
use crate::nest::{Cursor, OUTPUT};
use crate::window::IMAGE;

const GRADIENT: usize = 2;

/// One spatial axis.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub(super) taps: usize,
    pub(super) stride: usize,
    pub(super) dilation: usize,
    pub(super) pad: usize,
    /// The input's length, and the gradient's.
    pub(super) len: usize,
    pub(super) positions: usize,
    /// The input's stride, and the output's.
    pub(super) input_step: isize,
    pub(super) tap_step: isize,
}

impl Side {
    /// The positions at which a tap meets the input.
    pub(super) fn meeting(&self, tap: usize) -> Range<usize> {
        let first = |place: usize| {
            (place + self.pad).saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.positions)
        };
        first(0)..first(self.len)
    }

    pub(super) fn is_inside(&self, tap: usize, position: usize) -> bool {
        (self.pad..self.pad + self.len).contains(&(position * self.stride + tap * self.dilation))
    }

    /// How far into the input a tap is at a position, in floats.
    pub(super) fn offset(&self, tap: usize, position: usize) -> isize {
        ((position * self.stride + tap * self.dilation) as isize - self.pad as isize)
            .wrapping_mul(self.input_step)
    }
}

/// What every method needs to know, checked.
pub(super) struct Shape {
    pub(super) images: usize,
    pub(super) groups: usize,
    /// The channels of a group, in the input and in the gradient.
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    /// Planes, lines and pixels.
    pub(super) sides: [Side; 3],
    /// The input's strides between images and between channels.
    pub(super) input_steps: [isize; 2],
    /// The gradient's stride between pixels.
    pub(super) pixel_step: isize,
    /// The output's first two strides.
    pub(super) output_steps: [isize; 2],
}

impl Shape {
    pub(super) fn taps(&self) -> usize {
        self.sides.iter().map(|side| side.taps).product()
    }

    pub(super) fn tap(&self, number: usize) -> [usize; 3] {
        let [_, down, across] = self.sides.map(|side| side.taps);
        [number / across / down, number / across % down, number % across]
    }

    /// The gradient's lines, through all its planes and images.
    pub(super) fn lines(&self) -> usize {
        self.images * self.sides[0].positions * self.sides[1].positions
    }

    /// The image, the plane and the place in that of one of those lines.
    pub(super) fn line(&self, line: usize) -> [usize; 3] {
        let [planes, lines, _] = self.sides.map(|side| side.positions);
        [line / lines / planes, line / lines % planes, line % lines]
    }

    /// What a tap meets of the input along a line, by pixels and channels, whether that is inside or not.
    pub(super) fn met(&self, origin: &Cursor, [image, z, y]: [usize; 3], tap: [usize; 3]) -> Matrix {
        let [planes, down, across] = &self.sides;
        let offset = planes.offset(tap[0], z) + down.offset(tap[1], y) + across.offset(tap[2], 0);
        let start = origin.floats(IMAGE).step(image, self.input_steps[0]).wrapping_offset(offset);
        Matrix::new(start, [across.input_step.wrapping_mul(across.stride as isize), self.input_steps[1]])
    }

    /// The gradient, by pixels and channels.
    pub(super) fn gradient(&self, origin: &Cursor) -> Matrix {
        Matrix::new(origin.floats(GRADIENT), [self.pixel_step, 1])
    }

    /// The output for one tap.
    pub(super) fn output(&self, origin: &Cursor, tap: [usize; 3]) -> Matrix {
        let start = (0..3)
            .fold(origin.floats(OUTPUT), |start, axis| start.step(tap[axis], self.sides[axis].tap_step));
        Matrix::new(start, self.output_steps)
    }
}
