//! Convolution of bytes, in two or three dimensions.

use serde::{Deserialize, Serialize};
use tensor::DType;

use super::product::{Request, check_zero_points};
use super::rows::{INPUT, INPUT_SCALE, Rows, Slide, Source, Windows};
use crate::channelwise::{Channelwise, WeightedSum};
use crate::error::{Error, Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::kernel::KernelInfo;
use crate::list::list;
use crate::nest::{Axis, WEIGHTS, simplified};
use crate::panel_source::{PanelSource, ZEROS, ZeroPoints};
use crate::view::first_inputs;
use crate::weights::Order;
use crate::window::{FEW_CHANNELS, Sliding, Strips};
use crate::{Expression, Kernel, Machine, View, WeightFormat, Window};

/// A depthwise convolution of up to this many taps is summed in `f32`, where 258 * 255 * 255 is still exact.
const MAX_FLOAT_TAPS: usize = 258;
/// The most runs of bytes that a window is gathered from.
const MAX_RUNS: usize = 1 << 20;

/// `output = epilogue(conv(input - input_zero, weights - weights_zero))`, with exact sums.
///
/// | operand | shape | notes |
/// |---|---|---|
/// | `input` | `[N, C, H, W]` | `u8` or `i8`; contiguous channels, unless there are at most eight |
/// | `weights` | `[M, C / groups, kH, kW]` | `u8` or `i8`; any strides |
/// | `weights_zero` | broadcast to `[M]` | contiguous, of the type of the weights |
/// | `input_zero` | one element | of the type of the input, which it pads |
/// | the epilogue's inputs | broadcast to the output | only these may be the output |
/// | output | `[N, M, H', W']` | any type and strides; contiguous channels are fastest |
///
/// For three dimensions, each operand has a further axis before `H`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntegerConv {
    /// How the weights slide.
    pub window: Window,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// Whether the kernel asks for the weights packed ahead of time.
    pub constant_weights: bool,
    /// As for an [`IntegerMatMul`](crate::IntegerMatMul::is_symmetric).
    pub is_symmetric: bool,
    /// As for an [`IntegerMatMul`](crate::IntegerMatMul::epilogue).
    pub epilogue: Expression,
}

impl IntegerConv {
    /// The position of the epilogue's first input among the kernel's.
    pub(crate) const FIRST_EPILOGUE_INPUT: usize = INPUT_SCALE - 1;

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let ([input, weights, weights_zero, input_zero], rest) = first_inputs(inputs)?;
        let (info, ranks) =
            (KernelInfo::new(output, inputs)?, [input, weights, output].map(|view| view.dims.len()));
        ensure!(
            ranks == [4; 3] || ranks == [5; 3],
            "a convolution's operands have {ranks:?} axes, not four or five"
        );
        let (input, weights, groups) = (input.with_planes(), weights.with_planes(), self.groups);
        let (channels, filters) = (weights.dims[1], weights.dims[0].checked_div(groups).unwrap_or(0));
        let agree = groups > 0
            && [input.dims[0], filters * groups] == output.dims[..2]
            && weights.dims[0] == output.dims[1];
        ensure!(
            agree && channels.checked_mul(groups) == Some(input.dims[1]),
            "cannot convolve {:?} with {:?} in {groups} groups into {:?}",
            input.dims,
            weights.dims,
            output.dims
        );
        ensure!(
            input.element == input_zero.element,
            "{} has no zero point of {}",
            input.element,
            input_zero.element
        );
        let zeros_step = check_zero_points([&weights, weights_zero, input_zero], output.dims[1])?;
        require_strides(
            input.is_unit(1) || input.dims[1] <= FEW_CHANNELS,
            "a convolution's input must have contiguous channels",
        )?;
        let (&[.., planes, lines, across], &[filter_step, channel_step, plane_step, line_step, across_step]) =
            (&weights.dims[..], &weights.strides[..])
        else {
            unreachable!("the weights have five axes");
        };
        let (taps, down_step) = ([planes * lines, across], if lines == 1 { plane_step } else { line_step });
        require_strides(
            planes == 1 || plane_step == down_step * lines as isize,
            "the planes of weights must follow each other",
        )?;
        self.window.check(taps)?;

        let epilogue = Epilogue { expression: &self.epilogue, inputs: rest };
        let mut pixels = epilogue.axes(output, INPUT_SCALE)?;
        let mut columns = pixels.remove(1);
        if pixels.len() == 3 {
            pixels.insert(1, Axis::ONCE);
        }
        let info = |name| info.named(name, &[2, output.len(), channels, taps[0], taps[1]]);
        if (channels, filters) == (1, 1)
            && input.is_unit(1)
            && self.constant_weights
            && taps[0] * taps[1] <= MAX_FLOAT_TAPS
        {
            let strips = Strips::new(
                Sliding::of_conv(self.window, &input, &weights, false),
                pixels[1],
                [pixels[0], pixels[2], pixels[3]],
            )?;
            let source = View {
                dims: list![1, taps[0], taps[1], groups],
                strides: list![0, down_step, across_step, filter_step],
                ..weights
            };
            let (format, finish) = (
                WeightFormat::new(machine, source, Order::Whole),
                epilogue.compile_to(output.element, INPUT_SCALE, &columns)?,
            );
            let info = info("integer conv depthwise").packing(format.clone());
            let weights =
                Some(PanelSource { format, is_packed: true, zeros: ZeroPoints::narrow(zeros_step) });
            macro_rules! finish {
                ($T:ty) => {{
                    let mut tasks = Channelwise::new(
                        WeightedSum::<$T>::default(),
                        strips,
                        (columns, finish),
                        (taps, false),
                        machine,
                    );
                    tasks.weights = weights;
                    info.finish(machine, tasks.threads, tasks)
                }};
            }
            return Ok(if input.element == DType::I8 { finish!(i8) } else { finish!(u8) });
        }

        let input_step = if input.is_unit(1) || channels == 1 { 1 } else { input.strides[1] };
        if taps[0].saturating_mul(taps[1]) > MAX_RUNS {
            return Err(Error::WindowTooLarge(taps));
        }
        let source = self.source(&input, &weights, &mut pixels, input_step);
        columns.steps[ZEROS] = zeros_step;
        let mut each_group = Axis { len: groups, steps: columns.steps.map(|step| step * filters as isize) };
        (each_group.steps[INPUT], each_group.steps[WEIGHTS]) =
            (input.strides[1] * channels as isize, filter_step * filters as isize);
        let mut depth = [(taps[0], down_step), (taps[1], across_step), (channels, channel_step)];
        depth.rotate_right(usize::from(input_step != 1));
        let (dims, strides) = [(groups, filter_step * filters as isize)]
            .into_iter()
            .chain(depth)
            .chain([(filters, filter_step)])
            .unzip();
        let mut outer = simplified(pixels);
        let request = Request {
            rows: Rows {
                source,
                element: input.element,
                depth: channels * taps[0] * taps[1],
                inner: outer.pop().unwrap_or(Axis::ONCE),
                outer,
            },
            products: list![each_group],
            columns: Axis { len: filters, ..columns },
            weights: View { dims, strides, ..weights },
            is_packed: self.constant_weights,
            has_zero_points: !self.is_symmetric,
            output: output.element,
            epilogue,
            first_epilogue_slot: INPUT_SCALE,
        };
        request.plan(info("integer conv"), machine)
    }

    /// A window of one tap that never meets the padding is a line of the input, which then moves with the pixels.
    fn source(&self, input: &View, weights: &View, pixels: &mut [Axis], channel_step: isize) -> Source {
        let Window { strides, dilations, pads, across_planes } = self.window;
        let moves = [across_planes, [strides[0], dilations[0], pads[0]], [strides[1], dilations[1], pads[1]]];
        let slides = [0, 1, 2].map(|axis| {
            let ([stride, dilation, pad], outputs) = (moves[axis], pixels[1 + axis].len);
            Slide {
                outputs,
                len: input.dims[2 + axis],
                taps: weights.dims[2 + axis],
                stride,
                dilation,
                pad,
                step: input.strides[2 + axis],
            }
        });
        if !slides
            .iter()
            .all(|own| (own.taps, own.pad) == (1, 0) && own.outputs <= own.len.div_ceil(own.stride))
        {
            return Source::Windows(Windows::new(input.strides[0], slides, weights.dims[1], channel_step));
        }
        pixels[0].steps[INPUT] = input.strides[0];
        for (axis, slide) in pixels[1..].iter_mut().zip(slides) {
            axis.steps[INPUT] = slide.step.wrapping_mul(slide.stride as isize);
        }
        Source::Line(channel_step)
    }
}
