//! What a sliding window reads, and how it is tiled.

use std::ops::Range;

use ir_core::Extent;
use reference::Window;
use regions::Reads;

pub(super) fn reads(window: &Window, axis: usize) -> Reads {
    Reads::Window {
        axis,
        stride: window.stride,
        dilation: window.dilation,
        size: window.size,
        padding: window.before,
    }
}

/// The range of an axis that some positions read, and the window that slides over just that range.
pub(super) fn tile(window: &Window, positions: &Range<usize>, axis: &Extent) -> (Range<usize>, Window) {
    let len = axis.bound;
    let padded = positions.start * window.stride..(positions.end - 1) * window.stride + window.extent();
    let inside = |at: usize| at.saturating_sub(window.before).min(len);
    let met = inside(padded.start)..inside(padded.end);
    let before = window.before.saturating_sub(padded.start).min(padded.len());
    // With a pool's ceil mode, the last position reaches past the padding. The tile keeps that.
    let padded_end = padded.end.min(window.before + len + window.after);
    let after = padded_end.saturating_sub(padded.start + before + met.len());
    let slack = if axis.is_fixed() { 0 } else { window.slack + window.after as isize - after as isize };
    (met, Window { before, after, slack, ..*window })
}

/// For a transposed convolution: the input positions, out of `len`, that write to a range of the output; the
/// window that crops their output to that range; and the output padding that the range then needs.
pub(super) fn tile_transposed(
    window: &Window,
    run: &Range<usize>,
    len: usize,
) -> (Range<usize>, Window, usize) {
    let (start, end) = (run.start + window.before, run.end + window.before);
    let reaching = (start + 1).saturating_sub(window.extent()).div_ceil(window.stride);
    let first = reaching.min(start / window.stride).min(len - 1);
    let last = ((end - 1) / window.stride).min(len - 1);
    let spread_end = last * window.stride + window.extent();
    let cropped =
        Window { before: start - first * window.stride, after: spread_end.saturating_sub(end), ..*window };
    (first..last + 1, cropped, end.saturating_sub(spread_end))
}
