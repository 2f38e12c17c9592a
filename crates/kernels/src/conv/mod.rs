//! Convolution in two or three dimensions: what is asked for, and which method does it.

mod direct;
mod gradient;
pub(crate) mod winograd;

use direct::Direct;
pub use gradient::WeightGradient;
use winograd::{Plan, Winograd};

use crate::channelwise::{Channelwise, WeightedSum};
use crate::error::{Result, ensure, require_strides};
use crate::kernel::Outline;
use crate::nest::Axis;
use crate::program::Finish;
use crate::supply::{Supply, WEIGHTS, Zeros};
use crate::weights::Order;
use crate::window::{Planes, Sliding, Strips};
use crate::{Element, Epilogue, Kernel, Machine, View, WeightFormat, Window};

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
/// The inputs are `input`, the weights, their zero points or the prologue's scale and shift if there are any,
/// and then the epilogue's. Only the epilogue's may be the output.
///
/// For three dimensions, each operand has a further axis before `H`.
///
/// A 3 x 3 convolution uses Winograd's method where that pays and [`Machine::with_scratch_limit`] allows.
/// Its rounding errors are some ten times larger. Each patch of outputs is checked first, and summed directly
/// if the method could lose a zero or a whole number, or let an outlier or a NaN into another window.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv {
    /// `[N, C, H, W]`, with contiguous channels unless there are at most eight.
    pub input: View,
    /// `[M, C / groups, kH, kW]`, or `[C, M / groups, kH, kW]` if transposed, with any strides.
    /// Constant ones may hold `f16`, `bf16`, `u8` or `i8`, and stay so.
    pub weights: View,
    /// Whether the kernel asks for the weights packed ahead, as it does by default. If not, it packs them in scratch.
    pub constant_weights: bool,
    /// Subtracted from integer weights: contiguous `f32` that broadcast to `[M]`. It rules out a prologue.
    pub weight_zeros: Option<View>,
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
    /// The lines of taps, in all planes, and the taps in a line.
    taps: [usize; 2],
    channel_stride: isize,
    /// The output's images, lines and pixels.
    pixels: [Axis; 3],
    planes: Axis,
    channels: Axis,
    zeros: Zeros,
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
            constant_weights: true,
            weight_zeros: None,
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
        let [input, weights, output] = [&self.input, &self.weights, &self.output].map(View::with_planes);
        let shape = self.shape([&input, &weights, &output])?;
        if let Some(flipped) = self.flipped() {
            return flipped.build(machine);
        }
        let Shape { groups, depth, columns, taps, zeros, .. } = shape;
        let prologue = self.prologue.iter().flat_map(|prologue| [&prologue.scale, &prologue.shift]);
        let inputs = [&input, &weights].into_iter().chain(&self.weight_zeros).chain(prologue);
        let outline = Outline::new(&output, inputs.chain(&self.epilogue.inputs))?;
        let [elements, partners] =
            if self.transposed { [input.len(), columns] } else { [output.len(), depth] };
        // Weights that change are packed at the start of each run, if that takes little beside the images.
        let room =
            (input.len() + output.len()).saturating_mul(2 * size_of::<f32>()).min(machine.scratch_limit);
        let outline = |name, source, order| {
            let format = WeightFormat::new(machine, source, groups * columns, order);
            let outline = outline.doing(name, &[2, elements, partners, taps[0], taps[1]]);
            let is_repacked = matches!(order, Order::Winograd { .. }) || format.bytes() <= room / 2;
            let outline = match (self.constant_weights, is_repacked) {
                (true, _) => outline.packing(format.clone()),
                (false, true) => outline.repacking(format.clone()),
                (false, false) => outline,
            };
            (outline, Supply { format, is_packed: self.constant_weights || is_repacked, zeros })
        };
        let sliding = self.sliding(&input, &weights);
        let strips = Strips::new(sliding, shape.planes, shape.pixels)?;
        let ([.., planes, lines, _], [outer, inner, plane, line, across]) =
            weights.as_floats().float_axes::<5>("the weights")?;
        let down = if lines == 1 { plane } else { line };
        require_strides(
            planes == 1 || plane == down * lines as isize,
            "the planes of weights must follow each other",
        )?;

        if depth == 1 && columns == 1 && shape.channel_stride == 1 && shape.clamp.is_none() {
            let (dims, strides) = (vec![1, taps[0], taps[1], groups], vec![0, down, across, outer]);
            let (outline, supply) =
                outline("conv depthwise", View { dims, strides, ..weights }, Order::Whole);
            let mut tasks =
                Channelwise::new(WeightedSum, strips, (shape.channels, shape.finish), (taps, false), machine);
            tasks.supply = Some(supply);
            return Ok(outline.finish(machine, tasks.threads, tasks));
        }
        let strides = match self.transposed {
            true => vec![outer * depth as isize, outer, down, across, inner],
            false => vec![outer * columns as isize, inner, down, across, outer],
        };
        let source = View { dims: vec![groups, depth, taps[0], taps[1], columns], strides, ..weights };
        let (room, may_transform) = (
            (!self.constant_weights).then_some(room),
            weights.element == Element::F32 && self.input.dims.len() == 4,
        );
        if let Some(plan) = may_transform.then(|| Plan::choose(&shape, &sliding, room, machine)).flatten() {
            let outline = |name| outline(name, source, Order::Winograd { side: plan.side }).0;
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
        let (outline, supply) = outline("conv", source, Order::Taps);
        let tasks = Direct::new(shape, supply, strips, machine);
        Ok(outline.finish(machine, tasks.threads(), tasks))
    }

    /// A transposed convolution with no stride is a plain one by flipped weights, and so may use Winograd's method.
    fn flipped(&self) -> Option<Self> {
        let (&[_, _, 3, 3], true, 1, [1, 1]) =
            (&self.weights.dims[..], self.transposed, self.groups, self.window.strides)
        else {
            return None;
        };
        let mut flipped = Self { transposed: false, ..self.clone() };
        let Self { weights, window, .. } = &mut flipped;
        weights.dims.swap(0, 1);
        weights.strides.swap(0, 1);
        for axis in 0..2 {
            window.pads[axis] = window.dilations[axis].checked_mul(2)?.checked_sub(window.pads[axis])?;
            weights.offset = weights.offset.checked_add_signed(2 * weights.strides[2 + axis])?;
            weights.strides[2 + axis] *= -1;
        }
        Some(flipped)
    }

    fn sliding(&self, input: &View, weights: &View) -> Sliding {
        Sliding {
            window: self.window,
            taps: weights.matrix_dims(),
            input: input.matrix_dims(),
            input_strides: [0, 3, 4].map(|axis| input.strides[axis]),
            planes: Planes { taps: weights.dims[2], len: input.dims[2], stride: input.strides[2] },
            transposed: self.transposed,
            end_pads: None,
        }
    }

    fn shape(&self, [input, weights, output]: [&View; 3]) -> Result<Shape> {
        let ranks = [&self.input, &self.weights, &self.output].map(|view| view.dims.len());
        ensure!(
            ranks == [4; 3] || ranks == [5; 3],
            "a convolution's operands have {ranks:?} axes, not four or five"
        );
        let (input, [_, channel_stride, ..]) = input.float_axes::<5>("a convolution's input")?;
        let (output, _) = output.float_axes::<5>("a convolution's output")?;
        let (weights, _) = weights.as_floats().float_axes::<5>("a convolution's weights")?;
        ensure!(
            self.constant_weights || self.weights.element == Element::F32,
            "narrow weights must be constant"
        );
        ensure!(self.prologue.is_none() || self.weight_zeros.is_none(), "zero points rule out a prologue");
        let zeros = Zeros::new(self.weight_zeros.as_ref(), &self.weights, output[1])?;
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
        let first_slot = if self.prologue.is_some() { SHIFT + 1 } else { zeros.next_slot() };
        let mut axes = self.epilogue.axes(&self.output, first_slot)?;
        let planes = if axes.len() == 5 { axes.remove(2) } else { Axis::ONCE };
        Ok(Shape {
            groups,
            depth: input[1] / groups,
            columns: output[1] / groups,
            taps: [weights[2] * weights[3], weights[4]],
            channel_stride: if channels_last { 1 } else { channel_stride },
            pixels: [axes[0], axes[2], axes[3]],
            planes,
            channels: axes[1],
            zeros,
            clamp: self.prologue.as_ref().map(|prologue| prologue.clamp),
            finish: self.epilogue.compile(first_slot, &axes[1])?,
            sharers: self.sharers.max(1),
        })
    }
}
