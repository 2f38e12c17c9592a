//! The gradient of max pooling, in two steps: find the tap that won each window, then add the gradients there.

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::Address;
use crate::element::WeightElement;
use crate::error::{Result, ensure, require_strides};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::{List, list};
use crate::matrix::{Matrix, convert_matrix};
use crate::nest::{Axis, Cursor, OUTPUT, Partition, chunks};
use crate::simd::{Simd, StackBuffer, for_vectors, vectorised};
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View, Window};

/// The slots of the floats that are read, and of the indices that go with them.
const FLOATS: usize = 1;
const INDICES: usize = 2;
/// The most links that are listed along one axis.
const MOST_LINKS: usize = 1 << 22;

/// For each window of a max pool, the number of the tap that wins, in row-major order: the first of equal
/// elements, or the last NaN.
///
/// The input is `[N, C, H, W]`, and the output `[N, C, H', W']` of `u8`. Both have contiguous channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MaxPoolIndices {
    /// The window's taps down and across: at most 256 in all.
    pub size: [usize; 2],
    /// How it slides.
    pub window: Window,
}

/// Gives each element of a max pool's input the gradients of the windows that it won.
///
/// The inputs are the gradient and the [indices](MaxPoolIndices), both `[N, C, H', W']`, and the output is
/// `[N, C, H, W]`. All have contiguous channels.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unpooling(pub MaxPoolIndices);

impl MaxPoolIndices {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [input] = exact_inputs(inputs)?;
        let pixels = Pixels::<false>::new(self, [input, output], &[output, input], machine)?;
        let info = KernelInfo::new(output, inputs)?;
        let info = info.named("max pool indices", &[output.len(), self.size[0], self.size[1]]);
        Ok(info.finish(machine, pixels.threads, pixels))
    }
}

impl Unpooling {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [gradient, indices] = exact_inputs(inputs)?;
        gradient.check_floats("a pool's gradient", 4)?;
        ensure!(
            gradient.dims == indices.dims,
            "a gradient of {:?} has indices of {:?}",
            gradient.dims,
            indices.dims
        );
        let pixels = Pixels::<true>::new(&self.0, [output, indices], &[output, gradient, indices], machine)?;
        let info = KernelInfo::new(output, inputs)?.named("unpool", &[output.len()]);
        Ok(info.finish(machine, pixels.threads, pixels))
    }
}

/// An index of the inputs that an index of the output reads, with the tap's share of its number.
#[derive(Clone, Copy)]
struct Link {
    index: usize,
    tap: f32,
}

/// The pixels of the output, each with the pixels that it reads.
struct Pixels<const BACK: bool> {
    /// Images, channels, lines and pixels, with the lengths of the output.
    axes: List<Axis>,
    links: [List<List<Link>>; 2],
    lines: Partition,
    threads: usize,
}

impl<const BACK: bool> Pixels<BACK> {
    /// `operands` are by slot, and include the image and the indices.
    fn new(
        pool: &MaxPoolIndices,
        [image, indices]: [&View; 2],
        operands: &[&View],
        machine: &Machine,
    ) -> Result<Self> {
        let MaxPoolIndices { size, window: Window { strides, dilations, pads, .. }, .. } = *pool;
        pool.window.check(size)?;
        let (input, _) = image.float_axes::<4>("a pool's input")?;
        let (windows, _) = indices.as_floats().float_axes::<4>("a pool's indices")?;
        ensure!(input[..2] == windows[..2], "cannot pool {input:?} into {windows:?}");
        ensure!(
            indices.element == DType::U8 && size[0].saturating_mul(size[1]) <= 256,
            "indices are u8, of at most 256 taps"
        );
        let fits = |axis: usize| {
            let listed = windows[2 + axis].saturating_mul(size[axis]).max(input[2 + axis]);
            listed.max(strides[axis]).max(dilations[axis]) <= MOST_LINKS
        };
        ensure!(fits(0) && fits(1), "a pool over {input:?} is too large");
        require_strides(
            operands.iter().all(|view| view.is_unit(1)),
            "a pool's operands must have contiguous channels",
        )?;

        let dims = &operands[OUTPUT].dims;
        let links = [0, 1].map(|axis| {
            let mut links = list![List::new(); dims[2 + axis]];
            for (position, tap) in
                (0..windows[2 + axis]).flat_map(|position| (0..size[axis]).map(move |tap| (position, tap)))
            {
                let met = (position * strides[axis] + tap * dilations[axis]).checked_sub(pads[axis]);
                let Some(met) = met.filter(|&met| met < input[2 + axis]) else { continue };
                let (own, index) = if BACK { (met, position) } else { (position, met) };
                links[own].push(Link { index, tap: (tap * [size[1], 1][axis]) as f32 });
            }
            links
        });
        let cycles = (indices.len() / machine.level.lanes()).saturating_mul(4 * size[0] * size[1]);
        Ok(Self {
            axes: Axis::of(dims, operands.iter().copied().map(Some)),
            links,
            lines: Partition::new(dims[0] * dims[2], 1, machine.tasks_for(cycles)),
            threads: machine.threads_for(cycles),
        })
    }

    #[inline(always)]
    fn image<T>(&self, image: &Cursor, slot: usize) -> Matrix<T> {
        Matrix::new(
            image.0[slot].cast(),
            [2, 3].map(|axis| self.axes[axis].steps[slot] / size_of::<T>() as isize),
        )
    }

    unsafe fn choose<V: Simd>(&self, image: &Cursor, y: usize) {
        const CHANNELS_AT_ONCE: usize = 512;
        let (input, output) = (self.image::<f32>(image, FLOATS), self.image::<u8>(image, OUTPUT));
        let (down, mut chosen) = (&self.links[0][y][..], StackBuffer::<CHANNELS_AT_ONCE>::new());
        let chosen = Matrix::dense(chosen.start(), 0);
        vectorised!(V, {
            for (x, across) in self.links[1].iter().enumerate() {
                let first_tap = down.first().zip(across.first()).map_or(0.0, |(y, x)| y.tap + x.tap);
                for (first, channels) in chunks(0..self.axes[1].len, CHANNELS_AT_ONCE) {
                    for_vectors!(V, channels, |at, count| {
                        let (mut best, mut winner) = (V::splat(f32::NEG_INFINITY), V::splat(first_tap));
                        for line in down {
                            for pixel in across {
                                let value =
                                    V::load_up_to(input.at(line.index, pixel.index).at(first + at), count);
                                let (tap, is_number, is_larger) =
                                    (V::splat(line.tap + pixel.tap), value.eq(value), best.lt(value));
                                winner = V::select(is_number, V::select(is_larger, tap, winner), tap);
                                best = V::select(is_number, V::select(is_larger, value, best), value);
                            }
                        }
                        winner.store(chosen.in_row(0, at));
                    });
                    let to = Matrix::dense(output.at(y, x).at(first), 0);
                    convert_matrix(chosen, to, [1, channels], |tap| tap.to_int_unchecked::<i32>() as u8);
                }
            }
        });
    }

    unsafe fn gather<V: Simd>(&self, image: &Cursor, y: usize) {
        let [gradient, output] = [FLOATS, OUTPUT].map(|slot| self.image::<f32>(image, slot));
        let (indices, down) = (self.image::<u8>(image, INDICES), &self.links[0][y][..]);
        vectorised!(V, {
            for (x, across) in self.links[1].iter().enumerate() {
                for_vectors!(V, self.axes[1].len, |at, count| {
                    let mut sum = V::zero();
                    for line in down {
                        for pixel in across {
                            let winner =
                                u8::load_up_to::<V>(indices.at(line.index, pixel.index).at(at), count);
                            let term = V::load_up_to(gradient.at(line.index, pixel.index).at(at), count);
                            sum = sum.add(V::select(
                                winner.eq(V::splat(line.tap + pixel.tap)),
                                term,
                                V::zero(),
                            ));
                        }
                    }
                    sum.store_up_to(output.at(y, x).at(at), count);
                });
            }
        });
    }
}

impl<const BACK: bool> Tasks for Pixels<BACK> {
    fn count(&self) -> usize {
        self.lines.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        for line in self.lines.part(task) {
            let (image, y) = (origin.along(&self.axes[0], line / self.axes[2].len), line % self.axes[2].len);
            if BACK { self.gather::<V>(&image, y) } else { self.choose::<V>(&image, y) }
        }
    }
}
