//! Convolutions and matrix products of floats.

use super::functions::{larger, smaller};
use super::task::{BadValue, Kernel, Task};
use super::window::Window;

/// The operands are a row of the output, and the rows of the window.
#[derive(Clone, Debug)]
pub struct FloatConv {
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
    /// Where they have the biases.
    pub biases: usize,
    /// The bits of the least and of the greatest result.
    pub bounds: [u32; 2],
}

impl Kernel for FloatConv {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let (window, mut output, [low, high]) =
            (&self.window, task.operand(0).cast::<f32>(), self.bounds.map(f32::from_bits));
        for position in 0..window.output_width {
            let (mut filter, mut bias) =
                (task.weights.add(self.filters).cast::<f32>(), task.weights.add(self.biases).cast::<f32>());
            for group in 0..self.groups {
                for _ in 0..self.group_outputs {
                    let mut sum = 0.0;
                    for row in (0..window.height).map(|row| task.operand(1 + row).cast::<f32>()) {
                        for tap in 0..window.width {
                            if let Some(pixel) = window.pixel(position, tap).filter(|_| !row.is_null()) {
                                let x = row.add(pixel * window.channels + group * self.group_inputs);
                                sum = (0..self.group_inputs)
                                    .fold(sum, |sum, at| sum + *x.add(at) * *filter.add(at));
                            }
                            filter = filter.add(self.group_inputs);
                        }
                    }
                    *output = smaller(larger(sum + *bias, low), high);
                    (output, bias) = (output.add(1), bias.add(1));
                }
            }
        }
        Ok(())
    }
}
