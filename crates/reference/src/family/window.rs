//! The sliding window of convolutions and pools.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::require;

/// A window that slides along one axis. At position `i`, tap `t` meets the input at
/// `i * stride + t * dilation - before`; outside the input it meets padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// What is added to that padding where the input is shorter than its bound. A tile of a ranged axis ends inside the
    /// input at the bound, and so has no padding there, but in a run the input may end inside the tile.
    pub slack: isize,
}

/// Keeps a window's arithmetic far from overflow.
const MAX_EXTENT: usize = 1 << 30;

impl Window {
    /// Adjacent taps that move one element at a time, with no padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, before: 0, after: 0, slack: 0 }
    }

    /// The distance from the first tap to just past the last.
    pub fn extent(&self) -> usize {
        self.size.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1)
    }

    /// Refuses a size, stride or dilation of zero, and numbers so large that they could overflow.
    pub fn check(&self) -> Result<(), Error> {
        let Self { size, stride, dilation, before, after, .. } = *self;
        require!(
            size.min(stride).min(dilation) > 0,
            "a window's size ({size}), stride ({stride}) and dilation ({dilation}) must be positive"
        );
        require!(
            self.extent().max(stride).max(dilation).max(before).max(after) <= MAX_EXTENT,
            "the window {self} is too large; the limit is {MAX_EXTENT}"
        );
        Ok(())
    }

    /// The largest offset of the window in an input of this length, padding included.
    pub fn max_offset(&self, len: usize) -> Result<usize, Error> {
        let padded = len + self.before + self.after;
        require!(
            padded >= self.extent(),
            "a window that spans {} does not fit an axis of length {padded}, padding included",
            self.extent()
        );
        Ok(padded - self.extent())
    }

    /// The positions, out of `positions`, at which a tap meets an input of length `len`.
    fn positions_inside(&self, tap: usize, positions: usize, len: usize) -> Range<usize> {
        let reach = tap * self.dilation;
        let first = self.before.saturating_sub(reach).div_ceil(self.stride);
        first..(len + self.before).saturating_sub(reach).div_ceil(self.stride).min(positions)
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
pub(super) fn as_3d<T: Copy>(items: &[T], filler: T) -> [T; 3] {
    core::array::from_fn(|axis| (axis + items.len()).checked_sub(3).map_or(filler, |own| items[own]))
}

/// The spatial axes of a shape `[batch, channels, ..]`, as three.
pub(super) fn spatial(shape: &[usize]) -> [usize; 3] {
    as_3d(&shape[2..], 1)
}

/// The number of elements in one channel of one image.
pub(super) fn area(shape: &[usize]) -> usize {
    shape[2..].iter().product()
}

/// Every index of a shape, in row-major order.
pub(super) fn indices(lens: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    core::iter::successors((!lens.contains(&0)).then_some([0; 3]), move |&[z, y, x]| {
        if x + 1 < lens[2] {
            Some([z, y, x + 1])
        } else if y + 1 < lens[1] {
            Some([z, y + 1, 0])
        } else {
            (z + 1 < lens[0]).then_some([z + 1, 0, 0])
        }
    })
}

/// The window positions at which one tap meets the input and not its padding. They form a box.
pub(super) struct Overlap {
    /// The tap's row-major number.
    pub(super) tap: usize,
    /// How many positions are in a row of the box.
    pub(super) row_len: usize,
    /// The distance between the input elements of a row.
    pub(super) stride: usize,
    /// The box's length along the two outer axes.
    outer_lens: [usize; 2],
    /// The offset of the first position, and the strides of the two outer axes.
    positions: [usize; 3],
    /// The same for the input elements.
    elements: [usize; 3],
}

impl Overlap {
    /// Visits each row with the offsets, within a channel, of its first position and its first input element.
    #[inline]
    pub(super) fn for_each_row(&self, mut visit: impl FnMut(usize, usize)) {
        for z in 0..self.outer_lens[0] {
            for y in 0..self.outer_lens[1] {
                let offset = |[first, plane, row]: [usize; 3]| first + z * plane + y * row;
                visit(offset(self.positions), offset(self.elements));
            }
        }
    }
}

/// The overlap of each tap that has one, for windows that take `positions` over an input of `lens`.
pub(super) fn overlaps(
    windows: &[Window],
    positions: [usize; 3],
    lens: [usize; 3],
) -> impl Iterator<Item = Overlap> {
    let windows = as_3d(windows, Window::new(1));
    indices(windows.map(|window| window.size)).enumerate().filter_map(move |(number, tap)| {
        let inside =
            [0, 1, 2].map(|axis| windows[axis].positions_inside(tap[axis], positions[axis], lens[axis]));
        if inside.iter().any(Range::is_empty) {
            return None;
        }
        let first_element = [0, 1, 2].map(|axis| {
            let Window { stride, dilation, before, .. } = windows[axis];
            inside[axis].start * stride + tap[axis] * dilation - before
        });
        let strided = |[z, y, x]: [usize; 3], [_, height, width]: [usize; 3], steps: [usize; 2]| {
            // A stride that overflows belongs to an axis with one position, so it is never used.
            [
                (z * height + y) * width + x,
                steps[0].saturating_mul(height * width),
                steps[1].saturating_mul(width),
            ]
        };
        Some(Overlap {
            tap: number,
            row_len: inside[2].len(),
            stride: windows[2].stride,
            outer_lens: [inside[0].len(), inside[1].len()],
            positions: strided(inside.each_ref().map(|range| range.start), positions, [1, 1]),
            elements: strided(first_element, lens, [windows[0].stride, windows[1].stride]),
        })
    })
}
