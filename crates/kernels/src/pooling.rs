//! Maximum and average pooling.

use crate::channelwise::{Average, Channelwise, Maximum};
use crate::error::{Result, ensure, require_strides};
use crate::kernel::Outline;
use crate::nest::Axis;
use crate::window::{Planes, Sliding, Strips};
use crate::{Epilogue, Kernel, Machine, View, Window};

/// What a [`Pooling`] takes of each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Pooling in two dimensions. The input may not be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pooling {
    /// What to take of each window.
    pub kind: PoolingKind,
    /// `[N, C, H, W]`, with contiguous channels.
    pub input: View,
    /// `[N, C, H', W']`; contiguous channels are fastest.
    pub output: View,
    /// The window's height and width.
    pub size: [usize; 2],
    /// How the window slides.
    pub window: Window,
}

impl Pooling {
    /// Describes the operation.
    pub fn new(kind: PoolingKind, input: View, output: View, size: [usize; 2], window: Window) -> Self {
        Self { kind, input, output, size, window }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if the input is not channels-last.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let Self { kind, ref input, ref output, size, window } = *self;
        let ([images, channels, height, width], [image, _, line, pixel]) =
            input.float_axes("a pool's input")?;
        let (dims, _) = output.float_axes::<4>("a pool's output")?;
        ensure!(dims[..2] == [images, channels], "cannot pool {:?} into {dims:?}", input.dims);
        require_strides(input.is_unit(1), "a pool's input must have contiguous channels")?;
        let outline = Outline::new(output, [input])?.doing("pool", &[output.len(), size[0], size[1]]);

        let end_pads =
            if let PoolingKind::AverageWithPads { end_pads } = kind { Some(end_pads) } else { None };
        let (input, input_strides) = ([height, width], [image, line, pixel]);
        let sliding = Sliding {
            window,
            taps: size,
            input,
            input_strides,
            planes: Planes::ONE,
            transposed: false,
            end_pads,
        };
        let axes = Epilogue::default().axes(output, 2)?;
        let strips = Strips::new(sliding, Axis::ONCE, [axes[0], axes[2], axes[3]])?;
        let (channels, taps) =
            ((axes[1], Epilogue::default().compile(2, &axes[1])?), (size, end_pads.is_some()));
        Ok(if kind == PoolingKind::Max {
            let tasks = Channelwise::new(Maximum, strips, channels, taps, machine);
            outline.finish(machine, tasks.threads, tasks)
        } else {
            let tasks = Channelwise::new(Average, strips, channels, taps, machine);
            outline.finish(machine, tasks.threads, tasks)
        })
    }
}
