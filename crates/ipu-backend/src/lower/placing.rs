//! Giving tensors their tiles.

use std::cmp::Reverse;

use ir_core::{DType, Shape, TensorType};
use regions::IndexBox;

use super::Lowering;
use super::value::{Form, ValueId};
use crate::grid::{self, Grid};
use crate::{Contents, Share, Variable};

/// A tensor is not cut into cells smaller than this merely to spread it.
const SMALLEST_CELL_BYTES: usize = 64;

impl Lowering<'_> {
    pub(super) fn add_variable(&mut self, name: &str, contents: Contents, dtype: DType, grid: Grid) -> usize {
        let share = |(window, &tile): (IndexBox, &u32)| Share {
            tile,
            address: 0,
            bytes: window.count() * dtype.size(),
        };
        let shares = grid.windows().zip(&grid.tiles).map(share).collect();
        let (name, element_bytes) = (name.into(), dtype.size());
        self.program.variables.push(Variable { name, contents, element_bytes, grid: Some(grid), shares });
        self.program.variables.len() - 1
    }

    /// A grid on the run of neighbouring tiles that hold the least so far.
    pub(super) fn free_grid(&self, shape: &Shape, counts: Shape, ipu: usize) -> Grid {
        let (tiles, cells) = (self.machine().tiles, counts.element_count());
        let resident_bytes = |tile: usize| self.resident_bytes[ipu * tiles + tile % tiles];
        let totals = (0..tiles).scan((0..cells).map(resident_bytes).sum::<u128>(), |total, first| {
            let own = *total;
            *total = own + resident_bytes(first + cells) - resident_bytes(first);
            Some((own, first))
        });
        // Tiles listen in pairs, so the run starts at the first of one.
        let (_, first) = totals.step_by(2).min().unwrap_or_default();
        let tiles = (first..first + cells).map(|tile| (ipu * tiles + tile % tiles) as u32).collect();
        Grid { shape: shape.clone(), counts, tiles }
    }

    pub(super) fn even_grid(&self, ty: &TensorType, ipu: usize) -> Grid {
        if ty.byte_len() == 0 {
            return Grid { shape: ty.shape.clone(), counts: ty.shape.clone(), tiles: Vec::new() };
        }
        let cells = (ty.byte_len() / SMALLEST_CELL_BYTES).clamp(1, self.machine().tiles);
        // A power of two has factors that suit any shape.
        let cells = if cells < self.machine().tiles { 1 << cells.ilog2() } else { cells };
        self.free_grid(&ty.shape, grid::even_counts(&ty.shape, cells), ipu)
    }

    /// Whether [`place`](Self::place) would give this value its tiles.
    pub(super) fn is_unplaced(&self, id: ValueId) -> bool {
        matches!(self[self.root(id).0].form, Form::Unplaced(..))
    }

    /// Spreads a value so, if it has no tiles yet.
    pub(super) fn place(&mut self, id: ValueId, grid: &Grid) {
        let (root, axes) = self.root(id);
        let Form::Unplaced(contents, filler) = self[root].form.clone() else { return };
        let Some(grid) = grid.moved(&self[root].ty.shape, &axes) else { return };
        let variable = self.add_variable(&self[root].name.clone(), contents, self[root].ty.dtype, grid);
        for share in &self.program.variables[variable].shares {
            self.resident_bytes[share.tile as usize] += share.bytes as u128 * self.calls as u128;
        }
        if let Some(step) = filler {
            self.program.steps[step].fills.push(variable);
        }
        self[root].form = Form::Stored(variable);
    }

    /// Puts each box of a value that has no tiles yet with the tiles that read it. A box that several read is
    /// divided among them. Boxes that overlap or leave gaps decide nothing.
    pub(super) fn place_with_readers(&mut self, id: ValueId, readers: &[(&IndexBox, Vec<u32>)]) {
        let ty = self[id].ty.clone();
        let Some(mut grid) = self.is_unplaced(id).then(|| grid_of_boxes(&ty.shape, readers)).flatten() else {
            return;
        };
        let smallest: Shape =
            ty.shape.iter().zip(grid.counts.iter()).map(|(len, count)| len / count).collect();
        let fewest = readers.iter().map(|(_, tiles)| tiles.len()).min().unwrap_or(1);
        let worthwhile = smallest.element_count() * ty.dtype.size() / SMALLEST_CELL_BYTES;
        let chunks = grid::even_counts(&smallest, fewest.min(worthwhile));

        let mut candidates: Vec<_> =
            grid.tiles.iter().map(|&reader| readers[reader as usize].1.clone()).collect();
        candidates
            .iter_mut()
            .for_each(|tiles| tiles.sort_by_key(|&tile| Reverse(self.resident_bytes[tile as usize])));
        let coarse = grid.counts.clone();
        grid.counts = coarse.iter().zip(chunks.iter()).map(|(count, chunks)| count * chunks).collect();
        let tile = |cell: usize| {
            let parts = grid::unravel(cell, &grid.counts);
            let owner =
                (0..parts.len()).fold(0, |owner, axis| owner * coarse[axis] + parts[axis] / chunks[axis]);
            candidates[owner].pop().expect("a box has no more chunks than readers")
        };
        grid.tiles = (0..grid.counts.element_count()).map(tile).collect();
        self.place(id, &grid);
    }
}

/// The grid whose cells are these boxes, if there is one, with the number of each cell's box in place of its tile.
fn grid_of_boxes(shape: &Shape, boxes: &[(&IndexBox, Vec<u32>)]) -> Option<Grid> {
    let count = |axis: usize| {
        boxes.iter().map(|(window, _)| window[axis].start).collect::<rustc_hash::FxHashSet<_>>().len()
    };
    let mut order: Vec<u32> = (0..boxes.len() as u32).collect();
    order.sort_by_cached_key(|&number| {
        boxes[number as usize].0.iter().map(|range| range.start).collect::<Shape>()
    });
    let grid = Grid { shape: shape.clone(), counts: (0..shape.len()).map(count).collect(), tiles: order };
    let is_cell = |(window, &number): (IndexBox, &u32)| window == *boxes[number as usize].0;
    let fits = !shape.contains(&0) && grid.counts.element_count() == boxes.len();
    (fits && grid.windows().zip(&grid.tiles).all(is_cell)).then_some(grid)
}
