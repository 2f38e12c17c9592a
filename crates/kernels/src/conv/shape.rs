//! The checked sizes and strides of a convolution, which every method works from.

use crate::expression::CompiledEpilogue;
use crate::nest::Axis;
use crate::panel_source::ZeroPoints;

/// The slots of the prologue's vectors.
pub(super) const SCALE: usize = 3;
pub(super) const SHIFT: usize = 4;

/// What every method needs to know, checked.
pub(crate) struct Shape {
    pub(super) groups: usize,
    /// Channels in a group, in and out.
    pub(super) depth: usize,
    pub(super) columns: usize,
    /// The lines of taps, in all planes, and the taps in a line.
    pub(super) taps: [usize; 2],
    pub(super) channel_stride: isize,
    /// The output's images, lines and pixels.
    pub(super) pixels: [Axis; 3],
    pub(super) planes: Axis,
    pub(super) channels: Axis,
    pub(super) zeros: ZeroPoints,
    pub(super) clamp: Option<[f32; 2]>,
    pub(super) finish: CompiledEpilogue,
    pub(super) sharers: usize,
}
