//! Maximum and average pooling.

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::channelwise::{Average, Channelwise, Maximum};
use crate::error::{Result, ensure, require_strides};
use crate::expression::Epilogue;
use crate::integer::ByteMaximum;
use crate::kernel::KernelInfo;
use crate::nest::Axis;
use crate::view::exact_inputs;
use crate::window::{Planes, Sliding, Strips};
use crate::{Expression, Kernel, Machine, View, Window};

/// What a [`Pooling`] takes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PoolingKind {
    /// The largest element, or NaN if there is one.
    Max,
    /// The average of the elements that lie in the image.
    Average,
    /// The average with the padding counted as zeros. What a window covers beyond that is not counted.
    AverageWithPads {
        /// The padding below and to the right.
        end_pads: [usize; 2],
    },
}

/// Pooling in two dimensions, from `[N, C, H, W]` with contiguous channels to `[N, C, H', W']`. The largest may
/// also be of `u8` or `i8`, if the output's channels are contiguous too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pooling {
    /// What to take of each window.
    pub kind: PoolingKind,
    /// The window's height and width.
    pub size: [usize; 2],
    /// How the window slides.
    pub window: Window,
}

impl Pooling {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (Self { kind, size, window }, [input]) = (self.clone(), exact_inputs(inputs)?);
        let ([images, channels, height, width], [image, _, line, pixel]) =
            input.as_floats().float_axes("a pool's input")?;
        let (dims, _) = output.as_floats().float_axes::<4>("a pool's output")?;
        let element = input.element;
        let is_typed = element == DType::F32 || (element.is_byte() && kind == PoolingKind::Max);
        ensure!(is_typed && output.element == element, "cannot pool {element} into {}", output.element);
        require_strides(
            element == DType::F32 || output.is_unit(1),
            "pooled bytes must have contiguous channels",
        )?;
        ensure!(dims[..2] == [images, channels], "cannot pool {:?} into {dims:?}", input.dims);
        require_strides(input.is_unit(1), "a pool's input must have contiguous channels")?;
        let info = KernelInfo::new(output, [input])?.named("pool", &[output.len(), size[0], size[1]]);

        let end_pads =
            if let PoolingKind::AverageWithPads { end_pads } = kind { Some(end_pads) } else { None };
        let (input, input_strides) = ([height, width], [image, line, pixel]);
        let sliding = Sliding {
            window,
            taps: size,
            input,
            input_strides,
            element_bytes: element.size() as isize,
            planes: Planes::ONE,
            transposed: false,
            end_pads,
        };
        let epilogue = Epilogue { expression: &Expression::new(), inputs: &[] };
        let axes = epilogue.axes(output, 2)?;
        let strips = Strips::new(sliding, Axis::ONCE, [axes[0], axes[2], axes[3]])?;
        if element.is_byte() {
            let tasks = ByteMaximum::new(strips, channels, element, size[0] * size[1], machine);
            return Ok(info.finish(machine, tasks.threads, tasks));
        }
        let (channels, taps) = ((axes[1], epilogue.compile(2, &axes[1])?), (size, end_pads.is_some()));
        Ok(if kind == PoolingKind::Max {
            let tasks = Channelwise::new(Maximum, strips, channels, taps, machine);
            info.finish(machine, tasks.threads, tasks)
        } else {
            let tasks = Channelwise::new(Average, strips, channels, taps, machine);
            info.finish(machine, tasks.threads, tasks)
        })
    }
}
