//! Convolutions and matrix products of floats.

use super::functions::{larger, smaller};
use super::task::{BadValue, Kernel, Task};
use super::window::Window;

/// How filters lie in flash.
pub trait Stored: Copy + core::fmt::Debug {
    /// One weight.
    type Element: Copy;

    /// Its value.
    fn widened(weight: Self::Element) -> f32;
}

/// As `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Singles;

/// As finite floats of half precision.
#[derive(Clone, Copy, Debug)]
pub struct Halves;

/// As `i8`.
#[derive(Clone, Copy, Debug)]
pub struct SignedBytes;

impl Stored for Singles {
    type Element = f32;

    #[inline(always)]
    fn widened(weight: f32) -> f32 {
        weight
    }
}

impl Stored for Halves {
    type Element = i16;

    /// The bits move to their places, and the product makes up for the other bias of the exponent.
    #[inline(always)]
    fn widened(weight: i16) -> f32 {
        f32::from_bits((i32::from(weight) << 13) as u32 & 0x8fff_ffff) * f32::from_bits(0x7780_0000)
    }
}

impl Stored for SignedBytes {
    type Element = i8;

    #[inline(always)]
    fn widened(weight: i8) -> f32 {
        weight.into()
    }
}

/// The operands are a row of the output, and the rows of the window.
#[derive(Clone, Debug)]
pub struct FloatConv<S> {
    /// The type of the filters.
    pub stored: S,

    /// The window.
    pub window: Window,
    /// The groups of channels, which do not mix.
    pub groups: usize,
    /// The input's channels in each.
    pub group_inputs: usize,
    /// The output's.
    pub group_outputs: usize,
    /// Where the weights have the filters, each by rows, taps and channels.
    pub filters: usize,
    /// Where they have any factor for each sum.
    pub scales: Option<usize>,
    /// Where they have the biases.
    pub biases: usize,
    /// The bits of the least and of the greatest result.
    pub bounds: [u32; 2],
}

impl<S: Stored> Kernel for FloatConv<S> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let (window, mut output, [low, high]) =
            (&self.window, task.operand(0).cast::<f32>(), self.bounds.map(f32::from_bits));
        for position in 0..window.output_width {
            let (mut filter, mut channel) = (task.weights.add(self.filters).cast::<S::Element>(), 0);
            for group in 0..self.groups {
                for _ in 0..self.group_outputs {
                    let mut sum = 0.0;
                    for row in (0..window.height).map(|row| task.operand(1 + row).cast::<f32>()) {
                        for tap in 0..window.width {
                            if let Some(pixel) = window.pixel(position, tap).filter(|_| !row.is_null()) {
                                let x = row.add(pixel * window.channels + group * self.group_inputs);
                                sum = (0..self.group_inputs)
                                    .fold(sum, |sum, at| sum + *x.add(at) * S::widened(*filter.add(at)));
                            }
                            filter = filter.add(self.group_inputs);
                        }
                    }
                    let own = |list: usize| *task.weights.add(list).cast::<f32>().add(channel);
                    *output = smaller(
                        larger(self.scales.map_or(sum, |scales| sum * own(scales)) + own(self.biases), low),
                        high,
                    );
                    (output, channel) = (output.add(1), channel + 1);
                }
            }
        }
        Ok(())
    }
}
