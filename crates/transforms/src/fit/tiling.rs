//! The choices that describe a split.

use std::ops::Range;

/// The axis along which the last step of a chain is tiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TileAxis {
    /// An axis of its result. The tiles are concatenated.
    Result(usize),
    /// Its [reduction axes](ops::ReductionAxes). The tiles are partial results, which are merged, mostly by adding.
    Reduction,
}

/// How the last step of a chain is tiled. The tiles of the earlier steps follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    /// The step.
    pub(super) root: usize,
    pub(super) axis: TileAxis,
    /// The length of that axis.
    pub(super) len: usize,
    /// The length of every tile but the last.
    pub(super) tile_len: usize,
}

impl Tiling {
    pub(super) fn tiles(&self) -> usize {
        self.len.div_ceil(self.tile_len)
    }

    pub(super) fn range(&self, tile: usize) -> Range<usize> {
        tile * self.tile_len..((tile + 1) * self.tile_len).min(self.len)
    }
}

/// A way to run the steps from `first` to `last`: as a chain or, for one step with no tiling, whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Segment {
    pub(super) first: usize,
    pub(super) last: usize,
    pub(super) tiling: Option<Tiling>,
    /// The most bytes that are estimated to be live meanwhile.
    pub(super) peak: usize,
    /// The time that it is estimated to add.
    pub(super) cycles: u64,
}
