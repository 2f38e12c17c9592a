//! The gradient of a convolution's weights: what is asked for, and which method does it.
//!
//! Each task sums some of the weights over all the pixels, in one order, so no partial sums are merged.

mod depthwise;
mod direct;

use std::ops::Range;

use crate::error::{Result, ensure, require_strides};
use crate::kernel::Outline;
use crate::matrix::Matrix;
use crate::nest::{Address, Cursor, OUTPUT};
use crate::window::IMAGE;
use crate::{Kernel, Machine, View, Window};

const GRADIENT: usize = 2;

/// `output[m, c, tap] = sum of gradient[n, m, pixel] * input[n, c, what the tap meets at that pixel]`.
///
/// The inputs are `input` and `gradient`; neither may be the output. For three dimensions, each operand has a
/// further axis before `H`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WeightGradient {
    /// `[N, C, H, W]`, with contiguous channels unless there are at most eight.
    pub input: View,
    /// `[N, M, H', W']`, with contiguous channels and evenly spaced pixels.
    pub gradient: View,
    /// `[M, C / groups, kH, kW]`, with any strides.
    pub output: View,
    /// How the weights slide.
    pub window: Window,
    /// The number of independent groups of channels.
    pub groups: usize,
}

/// One spatial axis.
#[derive(Clone, Copy)]
struct Side {
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
    /// The input's length, and the gradient's.
    len: usize,
    positions: usize,
    /// The input's stride, and the output's.
    input_step: isize,
    tap_step: isize,
}

impl Side {
    /// The positions at which a tap meets the input.
    fn meeting(&self, tap: usize) -> Range<usize> {
        let first = |place: usize| {
            (place + self.pad).saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.positions)
        };
        first(0)..first(self.len)
    }

    fn is_inside(&self, tap: usize, position: usize) -> bool {
        (self.pad..self.pad + self.len).contains(&(position * self.stride + tap * self.dilation))
    }

    /// How far into the input a tap is at a position, in floats.
    fn offset(&self, tap: usize, position: usize) -> isize {
        ((position * self.stride + tap * self.dilation) as isize - self.pad as isize)
            .wrapping_mul(self.input_step)
    }
}

/// What every method needs to know, checked.
struct Shape {
    images: usize,
    groups: usize,
    /// The channels of a group, in the input and in the gradient.
    inputs: usize,
    outputs: usize,
    /// Planes, lines and pixels.
    sides: [Side; 3],
    /// The input's strides between images and between channels.
    input_steps: [isize; 2],
    /// The gradient's stride between pixels.
    pixel_step: isize,
    /// The output's first two strides.
    output_steps: [isize; 2],
}

impl Shape {
    fn taps(&self) -> usize {
        self.sides.iter().map(|side| side.taps).product()
    }

    fn tap(&self, number: usize) -> [usize; 3] {
        let [_, down, across] = self.sides.map(|side| side.taps);
        [number / across / down, number / across % down, number % across]
    }

    /// The gradient's lines, through all its planes and images.
    fn lines(&self) -> usize {
        self.images * self.sides[0].positions * self.sides[1].positions
    }

    /// The image, the plane and the place in that of one of those lines.
    fn line(&self, line: usize) -> [usize; 3] {
        let [planes, lines, _] = self.sides.map(|side| side.positions);
        [line / lines / planes, line / lines % planes, line % lines]
    }

    /// What a tap meets of the input along a line, by pixels and channels, whether that is inside or not.
    fn met(&self, origin: &Cursor, [image, z, y]: [usize; 3], tap: [usize; 3]) -> Matrix {
        let [planes, down, across] = &self.sides;
        let offset = planes.offset(tap[0], z) + down.offset(tap[1], y) + across.offset(tap[2], 0);
        let start = origin.floats(IMAGE).step(image, self.input_steps[0]).wrapping_offset(offset);
        Matrix::new(start, [across.input_step.wrapping_mul(across.stride as isize), self.input_steps[1]])
    }

    /// The gradient, by pixels and channels.
    fn gradient(&self, origin: &Cursor) -> Matrix {
        Matrix::new(origin.floats(GRADIENT), [self.pixel_step, 1])
    }

    /// The output for one tap.
    fn output(&self, origin: &Cursor, tap: [usize; 3]) -> Matrix {
        let start = (0..3)
            .fold(origin.floats(OUTPUT), |start, axis| start.step(tap[axis], self.sides[axis].tap_step));
        Matrix::new(start, self.output_steps)
    }
}

impl WeightGradient {
    /// For a convolution in one group.
    pub fn new(input: View, gradient: View, output: View, window: Window) -> Self {
        Self { input, gradient, output, window, groups: 1 }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if an input is not channels-last.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let shape = self.shape()?;
        let (outline, flops) = (
            Outline::new(&self.output, [&self.input, &self.gradient])?,
            [2, self.gradient.len(), shape.inputs, shape.taps()],
        );
        let outline = |name| outline.doing(name, &flops);
        if (shape.inputs, shape.outputs, shape.input_steps[1]) == (1, 1, 1) {
            let tasks = depthwise::Depthwise::new(shape, machine);
            return Ok(outline("weight gradient depthwise").finish(machine, tasks.threads, tasks));
        }
        let tasks = direct::Direct::new(shape, machine);
        Ok(outline("weight gradient").finish(machine, tasks.threads(), tasks))
    }

    fn shape(&self) -> Result<Shape> {
        let ranks = [&self.input, &self.gradient, &self.output].map(|view| view.dims.len());
        ensure!(
            ranks == [4; 3] || ranks == [5; 3],
            "a weight gradient's operands have {ranks:?} axes, not four or five"
        );
        let (input, input_steps) = self.input.with_planes().float_axes::<5>("a weight gradient's input")?;
        let (gradient, steps) = self.gradient.with_planes().float_axes::<5>("a convolution's gradient")?;
        let (output, output_steps) = self.output.with_planes().float_axes::<5>("a weight gradient")?;
        let groups = self.groups;
        let divides =
            groups > 0 && output[0].is_multiple_of(groups) && output[1].checked_mul(groups) == Some(input[1]);
        ensure!(
            divides && [input[0], output[0]] == gradient[..2],
            "{input:?} and {gradient:?} in {groups} groups have no weights of {output:?}"
        );
        self.window.check([1, 1])?;
        let Window { strides, dilations, pads, across_planes } = self.window;
        let windows =
            [across_planes, [strides[0], dilations[0], pads[0]], [strides[1], dilations[1], pads[1]]];
        let channels_last = self.input.is_unit(1);
        require_strides(
            channels_last || input[1] <= super::FEW_CHANNELS,
            "a weight gradient's input must have contiguous channels",
        )?;

        let mut long = [4, 3, 2, 0].into_iter().filter(|&axis| gradient[axis] > 1).peekable();
        let pixel_step = long.peek().map_or(0, |&axis| steps[axis]);
        let even = long.try_fold(pixel_step, |step, axis| {
            (steps[axis] == step).then_some(step * gradient[axis] as isize)
        });
        require_strides(
            self.gradient.is_unit(1) && (even.is_some() || gradient.contains(&0)),
            "a convolution's gradient must have contiguous channels and evenly spaced pixels",
        )?;
        let side = |axis: usize| {
            let [stride, dilation, pad] = windows[axis - 2];
            let (taps, len, positions) = (output[axis], input[axis], gradient[axis]);
            Side {
                taps,
                stride,
                dilation,
                pad,
                len,
                positions,
                input_step: input_steps[axis],
                tap_step: output_steps[axis],
            }
        };
        Ok(Shape {
            images: input[0],
            groups,
            inputs: output[1],
            outputs: output[0] / groups,
            sides: [2, 3, 4].map(side),
            input_steps: [input_steps[0], if channels_last { 1 } else { input_steps[1] }],
            pixel_step,
            output_steps: [output_steps[0], output_steps[1]],
        })
    }
}
