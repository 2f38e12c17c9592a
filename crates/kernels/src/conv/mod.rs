//! Convolution in two or three dimensions: what is asked for, and which method does it.

mod direct;
mod gradient;
mod shape;
pub(crate) mod winograd;

use direct::Direct;
pub use gradient::WeightGradient;
use shape::{SHIFT, Shape};
use winograd::{Plan, Winograd};

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::channelwise::{Channelwise, WeightedSum};
use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::{List, list};
use crate::nest::Axis;
use crate::panel_source::{PanelSource, ZeroPoints};
use crate::view::{first_inputs, optional_input};
use crate::weights::Order;
use crate::window::{FEW_CHANNELS, Sliding, Strips};
use crate::{Constant, Expression, Kernel, Machine, View, WeightFormat, Window};

/// `output = epilogue(conv(prologue(input), weights))`.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `input` | `[N, C, H, W]` | contiguous channels, unless there are at most eight |
/// | `weights` | `[M, C / groups, kH, kW]`, or `[C, M / groups, kH, kW]` if transposed | any strides; constant ones may be `f16`, `bf16`, `u8` or `i8` |
/// | zero points, if any | broadcast to `[M]` | contiguous `f32`, subtracted from integer weights |
/// | the prologue's scale and shift, if any | `[C]` | contiguous |
/// | the epilogue's inputs | broadcast to the output, so a bias is `[M, 1, 1]` | only these may be the output |
/// | output | `[N, M, H', W']` | any strides; contiguous channels are fastest |
///
/// For three dimensions, each operand has a further axis before `H`.
///
/// A 3 x 3 convolution uses Winograd's method where that pays and [`Machine::with_scratch_limit`] allows.
/// Its rounding errors are some ten times larger. Each patch of outputs is checked first, and summed directly
/// if the method could lose a zero or a whole number, or let an outlier or a NaN into another window.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    /// How the weights slide.
    pub window: Window,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// Whether this is a transposed convolution.
    pub transposed: bool,
    /// Whether the kernel asks for the weights packed ahead of time. If not, each run packs them in scratch.
    pub constant_weights: bool,
    /// Whether the weights' zero points are among the inputs. That rules out a prologue.
    pub has_zero_points: bool,
    /// The bounds of `clamp(x * scale + shift)`, which is applied to each input channel as it is read. Padding
    /// stays zero. This is nearly free before a pointwise convolution, and makes a depthwise one slow.
    pub prologue: Option<[Constant; 2]>,
    /// What is done to each sum, which is its input 0.
    pub epilogue: Expression,
    /// How many calls like this one share the packed weights, as the tiles of one image do. Together they may
    /// repay larger weights where one would not.
    pub sharers: usize,
    /// Whether Winograd's method may be chosen. See [`suits_winograd`](Self::suits_winograd).
    pub winograd: WinogradUse,
}

/// Whether a [`Conv`] uses Winograd's method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WinogradUse {
    /// It does not.
    Never,
    /// It does if that repays the larger weights.
    IfItPays,
    /// The weights are packed for transformed patches with this side, 4 or 6. They also serve the direct method, which a small
    /// image then uses.
    Packed(usize),
}

/// The operands by their roles.
#[derive(Clone, Copy)]
struct Operands<'a> {
    input: &'a View,
    weights: &'a View,
    zero_points: Option<&'a View>,
    prologue: &'a [View],
    epilogue: Epilogue<'a>,
    output: &'a View,
}

impl Conv {
    /// A convolution in one group by constant weights, with no prologue or epilogue.
    pub fn new(window: Window) -> Self {
        Self {
            window,
            groups: 1,
            transposed: false,
            constant_weights: true,
            has_zero_points: false,
            prologue: None,
            epilogue: Expression::new(),
            sharers: 1,
            winograd: WinogradUse::IfItPays,
        }
    }

    /// Whether Winograd's method is worth its larger weights, judging by a sample of these dense 3 x 3 `f32` ones.
    /// It is not if most have a tap of zero or only short taps, as after pruning or half precision, because the
    /// kernel's accuracy check would then send nearly every patch to the direct sum.
    pub fn suits_winograd(weights: &[u8]) -> bool {
        const SAMPLES: usize = 32;
        let kernels = weights.as_chunks::<{ 9 * size_of::<f32>() }>().0;
        let sampled = kernels.iter().step_by((kernels.len() / SAMPLES) | 1);
        let is_unsuitable = |kernel: &&[u8; 36]| {
            let taps = || kernel.as_chunks().0.iter().map(|&tap| u32::from_ne_bytes(tap) << 1);
            taps().any(|tap| tap != 0)
                && (taps().any(|tap| tap == 0) || taps().all(|tap| tap.trailing_zeros() > 8))
        };
        4 * sampled.clone().filter(is_unsuitable).count() <= 3 * sampled.len()
    }

    /// The position of the epilogue's first input among the kernel's.
    pub(crate) fn first_epilogue_input(&self) -> usize {
        2 + usize::from(self.has_zero_points) + 2 * usize::from(self.prologue.is_some())
    }

    fn operands<'a>(&'a self, inputs: &'a [View], output: &'a View) -> Result<Operands<'a>> {
        let ([input, weights], rest) = first_inputs(inputs)?;
        let (zero_points, rest) = optional_input(rest, self.has_zero_points)?;
        let (prologue, rest) = match self.prologue {
            Some(_) => first_inputs::<2>(rest).map(|(vectors, rest)| (&vectors[..], rest))?,
            None => (&[][..], rest),
        };
        let epilogue = Epilogue { expression: &self.epilogue, inputs: rest };
        Ok(Operands { input, weights, zero_points, prologue, epilogue, output })
    }

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let operands = self.operands(inputs, output)?;
        let is_two_dimensional = output.dims.len() == 4;
        let [input, weights, output] = [operands.input, operands.weights, output].map(View::with_planes);
        let shape = self.shape(operands, [&input, &weights, &output])?;
        if let Some((flipped, weights)) = self.flipped(operands.weights) {
            let inputs = List::joined([&[operands.input.clone(), weights], &inputs[2..]]);
            return flipped.plan(&inputs, operands.output, machine);
        }
        let Shape { groups, depth, columns, taps, zeros, .. } = shape;
        let info = KernelInfo::new(&output, [&input, &weights].into_iter().chain(&inputs[2..]))?;
        let [elements, partners] =
            if self.transposed { [input.len(), columns] } else { [output.len(), depth] };
        // Weights that change are packed at the start of each run, if that takes little beside the images.
        let room =
            (input.len() + output.len()).saturating_mul(2 * size_of::<f32>()).min(machine.scratch_limit);
        let info = |name, source, order| {
            let format = WeightFormat::new(machine, source, order);
            let info = info.named(name, &[2, elements, partners, taps[0], taps[1]]);
            let is_repacked = matches!(order, Order::Winograd { .. }) || format.bytes() <= room / 2;
            let info = match (self.constant_weights, is_repacked) {
                (true, _) => info.packing(format.clone()),
                (false, true) => info.repacking(format.clone()),
                (false, false) => info,
            };
            (info, PanelSource { format, is_packed: self.constant_weights || is_repacked, zeros })
        };
        let sliding = Sliding::of_conv(self.window, &input, &weights, self.transposed);
        let strips = Strips::new(sliding, shape.planes, shape.pixels)?;
        let ([.., planes, lines, _], [outer, inner, plane, line, across]) =
            weights.as_floats().float_axes::<5>("the weights")?;
        let down = if lines == 1 { plane } else { line };
        require_strides(
            planes == 1 || plane == down * lines as isize,
            "the planes of weights must follow each other",
        )?;

        if depth == 1 && columns == 1 && shape.channel_stride == 1 && shape.clamp.is_none() {
            let (dims, strides) = (list![1, taps[0], taps[1], groups], list![0, down, across, outer]);
            let (info, panels) = info("conv depthwise", View { dims, strides, ..weights }, Order::Whole);
            let mut tasks = Channelwise::new(
                WeightedSum::<f32>::default(),
                strips,
                (shape.channels, shape.finish),
                (taps, false),
                machine,
            );
            tasks.weights = Some(panels);
            return Ok(info.finish(machine, tasks.threads, tasks));
        }
        let strides = match self.transposed {
            true => list![outer * depth as isize, outer, down, across, inner],
            false => list![outer * columns as isize, inner, down, across, outer],
        };
        let source = View { dims: list![groups, depth, taps[0], taps[1], columns], strides, ..weights };
        let room = (!self.constant_weights).then_some(room);
        let suits = weights.element == DType::F32 && is_two_dimensional && Plan::suits(&shape, &sliding);
        let packed_side = if let WinogradUse::Packed(side) = self.winograd { Some(side) } else { None };
        ensure!(
            packed_side.is_none_or(|side| suits && matches!(side, 4 | 6)),
            "the weights cannot be packed for Winograd's method"
        );
        let may_transform = suits && self.winograd != WinogradUse::Never;
        if let Some(plan) = may_transform.then(|| Plan::choose(&shape, packed_side, room, machine)).flatten()
        {
            let info = |name| info(name, source, Order::Winograd { side: plan.side }).0;
            return Ok(match plan.side {
                4 => info("conv winograd 2x2").finish(
                    machine,
                    plan.threads,
                    Winograd::<4, 2> { shape, sliding, plan },
                ),
                _ => info("conv winograd 4x4").finish(
                    machine,
                    plan.threads,
                    Winograd::<6, 4> { shape, sliding, plan },
                ),
            });
        }
        let (info, panels) =
            info("conv", source, packed_side.map_or(Order::Taps, |side| Order::Winograd { side }));
        let tasks = Direct::new(shape, panels, strips, machine);
        Ok(info.finish(machine, tasks.threads(), tasks))
    }

    /// A transposed convolution with no stride is an ordinary one by flipped weights, and so may use Winograd's method.
    fn flipped(&self, weights: &View) -> Option<(Self, View)> {
        let (&[_, _, 3, 3], true, 1, [1, 1]) =
            (&weights.dims[..], self.transposed, self.groups, self.window.strides)
        else {
            return None;
        };
        let (mut window, mut weights) = (self.window, weights.clone());
        weights.dims.swap(0, 1);
        weights.strides.swap(0, 1);
        for axis in 0..2 {
            window.pads[axis] = window.dilations[axis].checked_mul(2)?.checked_sub(window.pads[axis])?;
            weights.offset = weights.offset.checked_add_signed(2 * weights.strides[2 + axis])?;
            weights.strides[2 + axis] *= -1;
        }
        Some((Self { window, transposed: false, ..self.clone() }, weights))
    }

    fn shape(&self, operands: Operands<'_>, [input, weights, output]: [&View; 3]) -> Result<Shape> {
        let ranks = [operands.input, operands.weights, operands.output].map(|view| view.dims.len());
        ensure!(
            ranks == [4; 3] || ranks == [5; 3],
            "a convolution's operands have {ranks:?} axes, not four or five"
        );
        let (input, [_, channel_stride, ..]) = input.float_axes::<5>("a convolution's input")?;
        let (output, _) = output.float_axes::<5>("a convolution's output")?;
        let (weights, _) = weights.as_floats().float_axes::<5>("a convolution's weights")?;
        ensure!(
            self.constant_weights || operands.weights.element == DType::F32,
            "narrow weights must be constant"
        );
        ensure!(self.prologue.is_none() || !self.has_zero_points, "zero points rule out a prologue");
        let zeros = ZeroPoints::new(operands.zero_points, operands.weights, output[1])?;
        let groups = self.groups;
        let [whole, shared] = if self.transposed { [input[1], output[1]] } else { [output[1], input[1]] };
        let divides =
            groups > 0 && whole.is_multiple_of(groups) && weights[1].checked_mul(groups) == Some(shared);
        let agree = divides && weights[0] == whole && input[0] == output[0];
        ensure!(agree, "cannot convolve {input:?} with {weights:?} in {groups} groups into {output:?}");
        let channels_last = operands.input.is_unit(1);
        let may_be_planar = input[1] <= FEW_CHANNELS && self.prologue.is_none();
        require_strides(
            channels_last || may_be_planar,
            "a convolution's input must have contiguous channels",
        )?;
        for view in operands.prologue {
            let ([len], _) = view.float_axes("a prologue's vector")?;
            ensure!(len == input[1], "a prologue has {len} elements for {} channels", input[1]);
            require_strides(view.is_unit(0), "a prologue's vectors must be contiguous")?;
        }
        let first_slot = if self.prologue.is_some() { SHIFT + 1 } else { zeros.next_slot() };
        let mut axes = operands.epilogue.axes(operands.output, first_slot)?;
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
            clamp: self.prologue.map(|bounds| bounds.map(Constant::get)),
            finish: operands.epilogue.compile(first_slot, &axes[1])?,
            sharers: self.sharers.max(1),
        })
    }
}
