//! Convolutions and matrix products of bytes.

use super::dot::{one_pixel, two_pixels};
use super::moves::copy_bytes;
use super::number::Type;
use super::requantise::{Epilogue, Rounding};
use super::task::{BadValue, Kernel, Task};
use super::window::Window;

/// The operands are a row of the output, the scratch, and the rows of the window.
///
/// What a window meets at one position is a patch. Those of two positions are copied to the scratch, so that the innermost loop
/// has no edges, and uses each weight twice.
#[derive(Clone, Debug)]
pub struct Product<R> {
    /// The window.
    pub window: Window,
    /// The groups of channels, which do not mix.
    pub groups: usize,
    /// The input's channels in each.
    pub group_inputs: usize,
    /// The output's.
    pub group_outputs: usize,
    /// The length of a patch in fours of bytes, rounded up. The filters have zeros for the rest.
    pub words: usize,
    /// Whether each pixel of the input is a patch as it lies. It then needs no scratch.
    pub reads_in_place: bool,
    /// The bits that make the input signed.
    pub flip: u8,
    /// The input's zero point after that. The biases make up for it.
    pub padding: u8,
    /// Where the weights have the filters, in pairs. A group's last pair may be half zeros.
    pub filters: usize,
    /// Where they have an `i8` zero point for each filter, unless all are zero.
    pub filter_zeros: Option<usize>,
    /// What follows the sums.
    pub epilogue: Epilogue<R>,
}

/// A closure takes an attribute only as an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

impl<R: Rounding> Product<R> {
    #[inline(never)]
    unsafe fn patch(&self, task: &Task, position: usize, group: usize, scratch: *mut u8) -> *const u8 {
        let (window, mut to) = (&self.window, scratch);
        let is_inside =
            window.pixel(position, 0).is_some() && window.pixel(position, window.width - 1).is_some();
        let is_one_run = is_inside && window.dilation == 1 && self.groups == 1;
        let (runs, bytes) = if is_one_run {
            (1, window.width * self.group_inputs)
        } else {
            (window.width, self.group_inputs)
        };
        for row in (0..window.height).map(|row| task.operand(2 + row)) {
            for tap in 0..runs {
                match window.pixel(position, tap).filter(|_| !row.is_null()) {
                    Some(pixel) => copy_bytes(
                        to,
                        row.add(pixel * window.channels + group * self.group_inputs),
                        bytes,
                        self.flip,
                    ),
                    None => to.write_bytes(self.padding, bytes),
                }
                to = to.add(bytes);
            }
        }
        scratch
    }

    unsafe fn patch_sum(&self, patch: *const u8) -> i32 {
        (0..self.window.height * self.window.width * self.group_inputs)
            .fold(0, |sum, at| sum.wrapping_add((*patch.add(at) as i8).into()))
    }

    /// Computes a group's channels for one patch or two, whose results start at these elements.
    #[inline(never)]
    unsafe fn pixels<const PIXELS: usize, const IS_USUAL: bool>(
        &self,
        task: &Task,
        patches: [*const u8; 2],
        elements: [usize; 2],
        group: usize,
    ) {
        let (epilogue, output, weights, words) = (self.epilogue, task.operand(0), task.weights, self.words);
        let (first, count) = (group * self.group_outputs, self.group_outputs);
        let mut filters = weights.add(self.filters + group * count.div_ceil(2) * 8 * words);
        let zeros = self.filter_zeros.filter(|_| !IS_USUAL).map(|zeros| {
            (
                weights.add(zeros).cast::<i8>(),
                [self.patch_sum(patches[0]), self.patch_sum(patches[PIXELS - 1])],
            )
        });
        let store = inlined(
            #[inline(always)]
            |channel: usize, sums: [i32; 2]| {
                let multiplier = epilogue.multiplier(weights, channel);
                let excess = zeros.map_or([0; 2], |(zeros, totals)| {
                    totals.map(|total| total.wrapping_mul((*zeros.add(channel)).into()))
                });
                for ((sum, excess), element) in sums.into_iter().zip(excess).zip(elements).take(PIXELS) {
                    match IS_USUAL || matches!(epilogue.to.ty, Type::I8 | Type::U8) {
                        true => epilogue.store::<true>(
                            output,
                            element + channel,
                            multiplier,
                            sum.wrapping_sub(excess),
                        ),
                        false => epilogue.store::<false>(
                            output,
                            element + channel,
                            multiplier,
                            sum.wrapping_sub(excess),
                        ),
                    }
                }
            },
        );
        let mut channel = first;
        while channel < first + count {
            // The biases are followed by a spare one.
            let biases = [epilogue.bias(weights, channel), epilogue.bias(weights, channel + 1)];
            let [a, b] = if PIXELS == 2 {
                two_pixels(biases, patches, filters, words)
            } else {
                [one_pixel(biases, patches[0], filters, words); 2]
            };
            store(channel, [a[0], b[0]]);
            if channel + 1 < first + count {
                store(channel + 1, [a[1], b[1]]);
            }
            (channel, filters) = (channel + 2, filters.add(8 * words));
        }
    }
}

impl<R: Rounding> Kernel for Product<R> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let (window, channels) = (&self.window, self.groups * self.group_outputs);
        let is_usual = self.filter_zeros.is_none() && matches!(self.epilogue.to.ty, Type::I8 | Type::U8);
        let patch = |position: usize, group: usize, second: usize| match self.reads_in_place {
            true => task.operand(2).add(position * window.stride * window.channels).cast_const(),
            false => self.patch(task, position, group, task.operand(1).add(second * 4 * self.words)),
        };
        let mut position = 0;
        while position < window.output_width {
            let (is_pair, elements) = (
                position + 1 < window.output_width && is_usual,
                [position * channels, (position + 1) * channels],
            );
            for group in 0..self.groups {
                let first = patch(position, group, 0);
                match (is_pair, is_usual) {
                    (true, _) => {
                        self.pixels::<2, true>(task, [first, patch(position + 1, group, 1)], elements, group)
                    }
                    (false, true) => self.pixels::<1, true>(task, [first; 2], elements, group),
                    (false, false) => self.pixels::<1, false>(task, [first; 2], elements, group),
                }
            }
            position += 1 + usize::from(is_pair);
        }
        Ok(())
    }
}
