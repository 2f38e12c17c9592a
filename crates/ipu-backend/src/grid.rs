//! How a tensor is spread over tiles.

use std::cmp::Reverse;

use ir_core::{Permutation, Shape};
use regions::{IndexBox, Region, even_part};

/// A tensor cut into boxes, each on one tile. Each axis is cut into parts whose lengths differ by one at most.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(crate) shape: Shape,
    /// The parts of each axis.
    pub(crate) counts: Shape,
    /// The tile of each cell, in row-major order.
    pub(crate) tiles: Vec<u32>,
}

impl Grid {
    /// Each tile, with the elements that it holds in row-major order.
    pub fn regions(&self) -> impl ExactSizeIterator<Item = (u32, Region)> {
        let region =
            |window: IndexBox| Region::from_box(&self.shape, &window).expect("a cell lies in its tensor");
        self.tiles.iter().copied().zip(self.windows().map(region))
    }

    pub(crate) fn windows(&self) -> impl ExactSizeIterator<Item = IndexBox> {
        (0..self.tiles.len()).map(|cell| self.window(cell))
    }

    pub(crate) fn window(&self, cell: usize) -> IndexBox {
        let parts = unravel(cell, &self.counts);
        (0..parts.len()).map(|axis| even_part(self.shape[axis], self.counts[axis], parts[axis])).collect()
    }

    /// Which part of an axis an index is in.
    pub(crate) fn part_at(&self, axis: usize, index: usize) -> usize {
        ((index + 1) * self.counts[axis] - 1) / self.shape[axis]
    }

    /// The same cells in a tensor of another shape, where each axis becomes the one that `axes` names.
    /// `None` if an axis that is cut becomes none, or one of another length.
    pub(crate) fn moved(&self, shape: &Shape, axes: &[Option<usize>]) -> Option<Self> {
        let counts = moved_counts(&self.shape, &self.counts, shape, axes)?;
        let order = Permutation::sorted_by_key(axes.len(), |axis| axes[axis]);
        let cells = ir_core::Layout::dense(&self.counts).transposed(&order)?;
        Some(Self {
            shape: shape.clone(),
            counts,
            tiles: cells.positions().map(|cell| self.tiles[cell]).collect(),
        })
    }
}

/// The parts of each axis of a [moved](Grid::moved) grid.
pub(crate) fn moved_counts(
    from: &Shape,
    counts: &Shape,
    to: &Shape,
    axes: &[Option<usize>],
) -> Option<Shape> {
    let mut moved: Shape = to.iter().map(|_| 1).collect();
    for axis in (0..axes.len()).filter(|&axis| counts[axis] > 1) {
        let other = axes[axis].filter(|&other| to[other] == from[axis] && moved[other] == 1)?;
        moved[other] = counts[axis];
    }
    Some(moved)
}

/// The index on each axis of a row-major position.
pub(crate) fn unravel(mut position: usize, shape: &Shape) -> Shape {
    let mut index = shape.clone();
    for slot in index.iter_mut().rev() {
        (*slot, position) = (position % *slot, position / *slot);
    }
    index
}

/// Counts that cut a shape into at most `cells`, and into that many if its axes are long enough.
pub(crate) fn even_counts(shape: &Shape, mut cells: usize) -> Shape {
    let mut factors = Vec::new();
    while let Some(factor) = (2..=cells).find(|&factor| cells.is_multiple_of(factor)) {
        factors.push(factor);
        cells /= factor;
    }
    let mut counts: Shape = shape.iter().map(|_| 1).collect();
    for factor in factors.into_iter().rev() {
        if let Some(axis) = (0..shape.len()).min_by_key(|&axis| Reverse(shape[axis] / counts[axis])) {
            counts[axis] = (counts[axis] * factor).min(shape[axis]);
        }
    }
    counts
}
