//! Convolutions of bytes in which each channel keeps to itself.

use core::mem::MaybeUninit;

use super::dot::four_channels;
use super::requantise::{Epilogue, Rounding};
use super::task::{BadValue, Kernel, Task};
use super::window::Window;

/// What a kernel is ready for. Each tap takes some stack, and channels that are not in fours take some time.
pub trait Form: core::fmt::Debug {
    /// Room for its taps.
    type Taps;
    /// Whether the channels come in fours.
    const IS_IN_FOURS: bool;
}

/// Up to five by five, with channels in fours.
#[derive(Clone, Copy, Debug)]
pub struct UsualForm;

/// Up to seven by seven.
#[derive(Clone, Copy, Debug)]
pub struct WiderForm;

/// Those of [`UsualForm`] and of [`WiderForm`].
pub const MAX_TAPS: [usize; 2] = [25, 49];

impl Form for UsualForm {
    type Taps = [Tap; MAX_TAPS[0]];
    const IS_IN_FOURS: bool = true;
}

impl Form for WiderForm {
    type Taps = [Tap; MAX_TAPS[1]];
    const IS_IN_FOURS: bool = false;
}

/// The operands are a row of the output, which is of bytes, and the rows of the window. There are at least four channels.
#[derive(Clone, Debug)]
pub struct Depthwise<R, T> {
    /// It suits the window and the channels.
    pub form: T,

    /// The window.
    pub window: Window,
    /// The bits that make the input signed.
    pub flip: u8,
    /// Its zero point after that.
    pub zero: i8,
    /// Where the weights have the filters, by rows, taps and channels.
    pub filters: usize,
    /// What follows the sums.
    pub epilogue: Epilogue<R>,
}

/// A pixel of the input, and its weights.
type Tap = (*const u8, *const u8);

impl<R: Rounding, T: Form> Depthwise<R, T> {
    #[inline(never)]
    unsafe fn sums(&self, taps: &[Tap], channel: usize, mut sums: [i32; 4]) -> [i32; 4] {
        let (offsets, flip) =
            (u32::from(-i16::from(self.zero) as u16) * 0x1_0001, u32::from_ne_bytes([self.flip; 4]));
        for (pixel, filter) in taps {
            sums = four_channels(
                sums,
                pixel.add(channel).cast::<u32>().read_unaligned() ^ flip,
                if T::IS_IN_FOURS {
                    *filter.add(channel).cast()
                } else {
                    filter.add(channel).cast::<u32>().read_unaligned()
                },
                offsets,
            );
        }
        sums
    }
}

impl<R: Rounding, T: Form> Kernel for Depthwise<R, T> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let (window, epilogue, weights) = (&self.window, self.epilogue, task.weights);
        let (mut room, mut output) = (MaybeUninit::<T::Taps>::uninit(), task.operand(0));
        for position in 0..window.output_width {
            let (taps, mut count, mut filter) =
                (room.as_mut_ptr().cast::<Tap>(), 0, weights.add(self.filters));
            for row in (0..window.height).map(|row| task.operand(1 + row)) {
                for tap in 0..window.width {
                    if let Some(pixel) = window.pixel(position, tap).filter(|_| !row.is_null()) {
                        taps.add(count).write((row.add(pixel * window.channels), filter));
                        count += 1;
                    }
                    filter = filter.add(window.channels);
                }
            }
            for four in 0..if T::IS_IN_FOURS { window.channels / 4 } else { window.channels.div_ceil(4) } {
                // The last four may overlap those before them.
                let channel =
                    if T::IS_IN_FOURS { 4 * four } else { (4 * four).min(window.channels.wrapping_sub(4)) };
                let sums = self.sums(
                    core::slice::from_raw_parts(taps, count),
                    channel,
                    core::array::from_fn(|at| epilogue.bias(weights, channel + at)),
                );
                for (at, sum) in sums.into_iter().enumerate() {
                    epilogue.store::<true>(
                        output,
                        channel + at,
                        epilogue.multiplier(weights, channel + at),
                        sum,
                    );
                }
            }
            output = output.add(window.channels);
        }
        Ok(())
    }
}
