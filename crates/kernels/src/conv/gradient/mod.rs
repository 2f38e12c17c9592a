//! The gradient of a convolution's weights: what is asked for, and which method does it.
//!
//! Each task sums some of the weights over all the pixels, in one order, so no partial sums are merged.

mod depthwise;
mod direct;
mod shape;

use shape::{Shape, Side};

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, require_strides};
use crate::kernel::KernelInfo;
use crate::view::exact_inputs;
use crate::window::FEW_CHANNELS;
use crate::{Kernel, Machine, View, Window};

/// `output[m, c, tap] = sum of gradient[n, m, pixel] * input[n, c, what the tap meets at that pixel]`.
///
/// | operand | shape | strides |
/// |---|---|---|
/// | `input` | `[N, C, H, W]` | contiguous channels, unless there are at most eight |
/// | `gradient` | `[N, M, H', W']` | contiguous channels and evenly spaced pixels |
/// | output | `[M, C / groups, kH, kW]` | any |
///
/// For three dimensions, each operand has a further axis before `H`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightGradient {
    /// How the weights slide.
    pub window: Window,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl WeightGradient {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [input, gradient] = exact_inputs(inputs)?;
        let shape = self.shape([input, gradient, output])?;
        let (info, flops) =
            (KernelInfo::new(output, inputs)?, [2, gradient.len(), shape.inputs, shape.taps()]);
        let info = |name| info.named(name, &flops);
        if (shape.inputs, shape.outputs, shape.input_steps[1]) == (1, 1, 1) {
            let tasks = depthwise::Depthwise::new(shape, machine);
            return Ok(info("weight gradient depthwise").finish(machine, tasks.threads, tasks));
        }
        let tasks = direct::Direct::new(shape, machine);
        Ok(info("weight gradient").finish(machine, tasks.threads(), tasks))
    }

    fn shape(&self, views: [&View; 3]) -> Result<Shape> {
        let ranks = views.map(|view| view.dims.len());
        ensure!(
            ranks == [4; 3] || ranks == [5; 3],
            "a weight gradient's operands have {ranks:?} axes, not four or five"
        );
        let (input, input_steps) = views[0].with_planes().float_axes::<5>("a weight gradient's input")?;
        let (gradient, steps) = views[1].with_planes().float_axes::<5>("a convolution's gradient")?;
        let (output, output_steps) = views[2].with_planes().float_axes::<5>("a weight gradient")?;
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
        let channels_last = views[0].is_unit(1);
        require_strides(
            channels_last || input[1] <= FEW_CHANNELS,
            "a weight gradient's input must have contiguous channels",
        )?;

        let mut long = [4, 3, 2, 0].into_iter().filter(|&axis| gradient[axis] > 1).peekable();
        let pixel_step = long.peek().map_or(0, |&axis| steps[axis]);
        let even = long.try_fold(pixel_step, |step, axis| {
            (steps[axis] == step).then_some(step * gradient[axis] as isize)
        });
        require_strides(
            views[1].is_unit(1) && (even.is_some() || gradient.contains(&0)),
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
