//! The sliding window of convolutions and pools.

use std::fmt;
use std::ops::Range;

use ndarray::{Slice, indices};
use regions::Reads;

use crate::Error;
use crate::error::require;

/// A window that slides along one axis. At position `i`, tap `t` meets the input at
/// `i * stride + t * dilation - before`; outside the input it meets padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between positions.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding before the input.
    pub before: usize,
    /// The padding after the input.
    pub after: usize,
}

/// Keeps a window's arithmetic far from overflow.
const LARGEST: usize = 1 << 30;

impl Window {
    /// Adjacent taps that move one element at a time, with no padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// The distance from the first tap to just past the last.
    pub fn extent(&self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { size, stride, dilation, before, after } = *self;
        require!(
            size.min(stride).min(dilation) > 0,
            "a window's size ({size}), stride ({stride}) and dilation ({dilation}) must be positive"
        );
        require!(
            self.extent().max(stride).max(dilation).max(before).max(after) <= LARGEST,
            "the window {self} is too large; the limit is {LARGEST}"
        );
        Ok(())
    }

    pub(super) fn reads(&self, axis: usize) -> Reads {
        Reads::Window {
            axis,
            stride: self.stride,
            dilation: self.dilation,
            size: self.size,
            padding: self.before,
        }
    }

    /// What a run of positions meets of an input of length `len`, and the window that slides over just that.
    pub(super) fn cut(&self, positions: &Range<usize>, len: usize) -> (Range<usize>, Self) {
        let padded = positions.start * self.stride..(positions.end - 1) * self.stride + self.extent();
        let inside = |at: usize| at.saturating_sub(self.before).min(len);
        let met = inside(padded.start)..inside(padded.end);
        let before = self.before.saturating_sub(padded.start).min(padded.len());
        // A last position may overhang the padding, and still must.
        let padded_end = padded.end.min(self.before + len + self.after);
        let after = padded_end.saturating_sub(padded.start + before + met.len());
        (met, Self { before, after, ..*self })
    }

    /// For the transpose: the positions, out of `len`, that reach a run of the output; the window that crops
    /// their spread to that run; and how far the run goes beyond the spread.
    pub(super) fn cut_transposed(&self, run: &Range<usize>, len: usize) -> (Range<usize>, Self, usize) {
        let (start, end) = (run.start + self.before, run.end + self.before);
        let reaching = (start + 1).saturating_sub(self.extent()).div_ceil(self.stride);
        let first = reaching.min(start / self.stride).min(len - 1);
        let last = ((end - 1) / self.stride).min(len - 1);
        let spread_end = last * self.stride + self.extent();
        let window =
            Self { before: start - first * self.stride, after: spread_end.saturating_sub(end), ..*self };
        (first..last + 1, window, end.saturating_sub(spread_end))
    }

    /// How far the window can move along a padded input of this length.
    pub(crate) fn travel(&self, len: usize) -> Result<usize, Error> {
        let padded = len + self.before + self.after;
        require!(
            padded >= self.extent(),
            "a window that spans {} does not fit an axis of length {padded}, padding included",
            self.extent()
        );
        Ok(padded - self.extent())
    }

    /// The positions, out of `positions`, at which a tap meets an input of length `len`, and where it meets it.
    fn overlap(&self, tap: usize, positions: usize, len: usize) -> Option<(Slice, Slice)> {
        let reach = tap * self.dilation;
        let first = self.before.saturating_sub(reach).div_ceil(self.stride);
        let end = (len + self.before).saturating_sub(reach).div_ceil(self.stride).min(positions);
        let met = |position: usize| position * self.stride + reach - self.before;
        (first < end).then(|| {
            ((first..end).into(), Slice::from(met(first)..=met(end - 1)).step_by(self.stride as isize))
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        for (letter, value) in
            [('s', self.stride), ('d', self.dilation)].into_iter().filter(|&(_, value)| value != 1)
        {
            write!(f, "{letter}{value}")?;
        }
        if (self.before, self.after) != (0, 0) {
            write!(f, "p{}+{}", self.before, self.after)?;
        }
        Ok(())
    }
}

pub(super) fn describe(windows: &[Window]) -> String {
    windows.iter().map(Window::to_string).collect::<Vec<_>>().join(" x ")
}

/// Checks windows over the axes that follow the batch and the channels.
pub(super) fn check_spatial(windows: &[Window], shape: &[usize]) -> Result<(), Error> {
    if !(1..=3).contains(&windows.len()) {
        return Err(Error::Unsupported(format!("a window over {} axes", windows.len())));
    }
    require!(
        shape.len() == windows.len() + 2,
        "a window over {} axes does not suit the shape {shape:?}",
        windows.len()
    );
    windows.iter().try_for_each(Window::check)
}

/// One to three spatial axes as three, so that one evaluation serves them all.
pub(super) fn three<T: Copy>(items: &[T], filler: T) -> [T; 3] {
    std::array::from_fn(|axis| (axis + items.len()).checked_sub(3).map_or(filler, |own| items[own]))
}

/// The shape of a batch of images, with three spatial axes.
pub(super) fn five(shape: &[usize]) -> [usize; 5] {
    let [depth, height, width] = three(&shape[2..], 1);
    [shape[0], shape[1], depth, height, width]
}

/// Each tap that meets the input, with the block of positions where it does and the block that it meets.
pub(super) fn overlaps(
    windows: [Window; 3],
    positions: [usize; 3],
    lens: [usize; 3],
) -> impl Iterator<Item = ([usize; 3], [Slice; 3], [Slice; 3])> {
    indices(windows.map(|window| window.size)).into_iter().filter_map(move |tap| {
        let tap: [usize; 3] = tap.into();
        let [depth, row, column] =
            [0, 1, 2].map(|axis| windows[axis].overlap(tap[axis], positions[axis], lens[axis]));
        let blocks = [depth?, row?, column?];
        Some((tap, blocks.map(|(positions, _)| positions), blocks.map(|(_, met)| met)))
    })
}
