//! Convolution in two dimensions: what is asked for, and which method does it.

mod direct;
pub(crate) mod transforms;
mod winograd;

use direct::Direct;
use winograd::{Plan, Winograd};

use crate::channelwise::{Channelwise, WeightedSum};
use crate::error::{Result, ensure, require_strides};
use crate::kernel::Outline;
use crate::nest::Axis;
use crate::program::Finish;
use crate::weights::Order;
use crate::window::{Sliding, Strips};
use crate::{Epilogue, Kernel, Machine, View, WeightFormat, Window};

const WEIGHTS: usize = 2;
const SCALE: usize = 3;
const SHIFT: usize = 4;

/// Up to this many input channels may lie apart, as in the planes of a picture.
const FEW_CHANNELS: usize = 8;

/// `clamp(x * scale + shift)` by input channel, applied as a convolution reads. Padding stays zero.
///
/// It is nearly free before a pointwise convolution, and makes a depthwise one slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Prologue {
    scale: View,
    shift: View,
    clamp: [f32; 2],
}

impl Prologue {
    /// `scale` and `shift` are contiguous vectors with one element per input channel.
    pub fn new(scale: View, shift: View, low: f32, high: f32) -> Self {
        Self { scale, shift, clamp: [low, high] }
    }
}

/// `output = epilogue(conv(prologue(input), weights))`.
///
/// The inputs are `input`, the packed weights, the prologue's scale and shift if there is one, and then
/// the epilogue's. Only the epilogue's may be the output.
///
/// A 3 x 3 convolution uses Winograd's method where that pays and [`Machine::with_scratch_limit`] allows.
/// Its rounding errors are some ten times larger, and an input that is not finite spoils the outputs up
/// to four pixels away.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv {
    /// `[N, C, H, W]`, with contiguous channels unless there are at most eight.
    pub input: View,
    /// `[M, C / groups, kH, kW]`, or `[C, M / groups, kH, kW]` if transposed, with any strides.
    pub weights: View,
    /// `[N, M, H', W']`, with any strides; contiguous channels are fastest.
    pub output: View,
    /// How the weights slide.
    pub window: Window,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// Whether this is a transposed convolution.
    pub transposed: bool,
    /// What is done to the input.
    pub prologue: Option<Prologue>,
    /// What is done to the sums. A bias has the shape `[M, 1, 1]`.
    pub epilogue: Epilogue,
    /// How many calls like this one share the packed weights, as the bands of one image do. Together they may
    /// repay larger weights where one would not.
    pub sharers: usize,
}

/// What every method needs to know, checked.
struct Shape {
    groups: usize,
    /// Channels in a group, in and out.
    depth: usize,
    columns: usize,
    taps: [usize; 2],
    channel_stride: isize,
    /// The output's images, lines and pixels.
    pixels: [Axis; 3],
    channels: Axis,
    clamp: Option<[f32; 2]>,
    finish: Finish,
    sharers: usize,
}

impl Conv {
    /// A plain convolution in one group.
    pub fn new(input: View, weights: View, output: View, window: Window) -> Self {
        let epilogue = Epilogue::default();
        Self {
            input,
            weights,
            output,
            window,
            groups: 1,
            transposed: false,
            prologue: None,
            epilogue,
            sharers: 1,
        }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if the input is not channels-last.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let shape = self.shape()?;
        let Shape { groups, depth, columns, taps, .. } = shape;
        let prologue = self.prologue.iter().flat_map(|prologue| [&prologue.scale, &prologue.shift]);
        let inputs = [&self.input, &self.weights].into_iter().chain(prologue).chain(&self.epilogue.inputs);
        let outline = Outline::new(&self.output, inputs)?;
        let [elements, partners] =
            if self.transposed { [self.input.len(), columns] } else { [self.output.len(), depth] };
        let outline = |name, source, order| {
            let format = WeightFormat::new(machine, source, groups * columns, order);
            outline.doing(name, &[2, elements, partners, taps[0], taps[1]]).packing(format)
        };
        let strips = Strips::new(self.sliding(taps), shape.pixels)?;

        let ([outer, inner, down, across], offset) =
            (self.weights.float_axes("the weights")?.1, self.weights.offset);
        if depth == 1 && columns == 1 && shape.channel_stride == 1 && shape.clamp.is_none() {
            let source = View::new([taps[0], taps[1], 1, 1, 1, groups], [down, across, 0, 0, 0, outer]);
            let tasks =
                Channelwise::new(WeightedSum, strips, (shape.channels, shape.finish), (taps, false), machine);
            return Ok(outline("conv depthwise", source.with_offset(offset), Order::Taps).finish(
                machine,
                tasks.threads,
                tasks,
            ));
        }
        let strides = match self.transposed {
            true => [outer * depth as isize, outer, down, across, inner],
            false => [outer * columns as isize, inner, down, across, outer],
        };
        let source = View::new([groups, depth, taps[0], taps[1], columns], strides).with_offset(offset);
        let sliding = self.sliding(taps);
        if let Some(plan) = Plan::choose(&shape, &sliding, machine) {
            let outline = |name| outline(name, source, Order::Winograd { side: plan.side });
            return Ok(match plan.side {
                4 => outline("conv winograd 2x2").finish(
                    machine,
                    plan.threads,
                    Winograd::<4, 2> { shape, sliding, plan },
                ),
                _ => outline("conv winograd 4x4").finish(
                    machine,
                    plan.threads,
                    Winograd::<6, 4> { shape, sliding, plan },
                ),
            });
        }
        let tasks = Direct::new(shape, strips, machine);
        Ok(outline("conv", source, Order::Taps).finish(machine, tasks.threads(), tasks))
    }

    fn sliding(&self, taps: [usize; 2]) -> Sliding {
        let (input, input_strides) =
            (self.input.matrix_dims(), [0, 2, 3].map(|axis| self.input.strides[axis]));
        Sliding {
            window: self.window,
            taps,
            input,
            input_strides,
            transposed: self.transposed,
            end_pads: None,
        }
    }

    fn shape(&self) -> Result<Shape> {
        let (input, [_, channel_stride, ..]) = self.input.float_axes::<4>("a convolution's input")?;
        let (output, _) = self.output.float_axes::<4>("a convolution's output")?;
        let (weights, _) = self.weights.float_axes::<4>("a convolution's weights")?;
        let groups = self.groups;
        let [whole, shared] = if self.transposed { [input[1], output[1]] } else { [output[1], input[1]] };
        let divides =
            groups > 0 && whole.is_multiple_of(groups) && weights[1].checked_mul(groups) == Some(shared);
        let agree = divides && weights[0] == whole && input[0] == output[0];
        ensure!(agree, "cannot convolve {input:?} with {weights:?} in {groups} groups into {output:?}");
        let channels_last = self.input.is_unit(1);
        let may_be_planar = input[1] <= FEW_CHANNELS && self.prologue.is_none();
        require_strides(
            channels_last || may_be_planar,
            "a convolution's input must have contiguous channels",
        )?;
        for view in self.prologue.iter().flat_map(|prologue| [&prologue.scale, &prologue.shift]) {
            let ([len], _) = view.float_axes("a prologue's vector")?;
            ensure!(len == input[1], "a prologue has {len} elements for {} channels", input[1]);
            require_strides(view.is_unit(0), "a prologue's vectors must be contiguous")?;
        }
        let first_slot = if self.prologue.is_some() { SHIFT } else { WEIGHTS } + 1;
        let axes = self.epilogue.axes(&self.output, first_slot)?;
        Ok(Shape {
            groups,
            depth: input[1] / groups,
            columns: output[1] / groups,
            taps: [weights[2], weights[3]],
            channel_stride: if channels_last { 1 } else { channel_stride },
            pixels: [axes[0], axes[2], axes[3]],
            channels: axes[1],
            clamp: self.prologue.as_ref().map(|prologue| prologue.clamp),
            finish: self.epilogue.compile(first_slot, &axes[1])?,
            sharers: self.sharers.max(1),
        })
    }
}
