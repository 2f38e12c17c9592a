//! A window that slides along a row of an image.

/// The rows of an image are dense, with their channels last. A kernel gets an operand for each row of its window.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Its rows.
    pub height: usize,
    /// Its taps in each.
    pub width: usize,
    /// The distance between its positions.
    pub stride: usize,
    /// The distance between its taps.
    pub dilation: usize,
    /// The padding before a row.
    pub before: usize,
    /// The pixels in a row of the input.
    pub input_width: usize,
    /// The pixels in a row of the output.
    pub output_width: usize,
    /// The input's channels.
    pub channels: usize,
}

impl Window {
    /// The pixel that a tap meets at a position, unless it meets padding.
    #[inline(always)]
    pub fn pixel(&self, position: usize, tap: usize) -> Option<usize> {
        Some((position * self.stride + tap * self.dilation).wrapping_sub(self.before))
            .filter(|&pixel| pixel < self.input_width)
    }
}
