//! Whether Winograd's method pays, and how its work is cut.

use super::weights::{BOUNDS, rows_per_channel};
use crate::Machine;
use crate::conv::shape::Shape;
use crate::gemm::{TILE_ROWS, row_cost};
use crate::nest::{Partition, volume};
use crate::simd::LINE;
use crate::window::Sliding;

/// How the work is cut for one size of patch, and what it would cost.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// `N`
    pub(crate) side: usize,
    /// Patches down and across an image.
    pub(super) grid: [usize; 2],
    pub(super) patches: Partition,
    pub(super) columns: Partition,
    /// The floats of scratch for one patch's transformed input, and for its products.
    pub(super) input_floats: usize,
    pub(super) product_floats: usize,
    pub(crate) threads: usize,
    cost: usize,
}

impl Plan {
    /// Whether the method applies at all.
    pub(crate) fn suits(shape: &Shape, sliding: &Sliding) -> bool {
        let dense =
            sliding.window.strides == [1, 1] && sliding.window.dilations == [1, 1] && !sliding.transposed;
        let wide = shape.groups == 1 && shape.channel_stride == 1 && shape.depth >= 8 && shape.columns > 0;
        dense && wide && shape.taps == [3, 3] && shape.clamp.is_none()
    }

    /// The best plan, if it beats the direct method. `room` limits the bytes of weights that go to scratch too.
    pub(crate) fn choose(
        shape: &Shape,
        packed_side: Option<usize>,
        room: Option<usize>,
        machine: &Machine,
    ) -> Option<Self> {
        if volume(&shape.pixels) == 0 {
            return None;
        }
        // The direct method skips the taps that fall in the padding.
        let [images, height, width] = shape.pixels.map(|axis| axis.len);
        let taps = images * (3 * height - 1) * (3 * width - 1);
        let direct = taps.saturating_mul(shape.depth * shape.columns.div_ceil(machine.level.lanes())) / 2;
        let sides = [4, 6].into_iter().filter(|&side| packed_side.is_none_or(|packed| packed == side));
        let plans = sides.flat_map(|side| [1, 2, 3].map(|tiles| Self::new(shape, side, tiles, machine)));
        let fitting = plans.filter(|plan| {
            let floats = rows_per_channel(plan.side)
                * shape.depth
                * shape.columns.next_multiple_of(machine.level.lanes());
            let weights = room.map_or(0, |_| (floats * 4).next_multiple_of(64));
            let scratch = weights + plan.threads * (plan.scratch() * 4).next_multiple_of(64);
            scratch <= machine.scratch_limit && room.is_none_or(|room| weights <= room)
        });
        fitting.min_by_key(|plan| plan.cost).filter(|plan| plan.cost < direct)
    }

    /// The plan with this many register tiles of patches in a task.
    fn new(shape: &Shape, side: usize, tiles: usize, machine: &Machine) -> Self {
        let (lanes, panel, points) = (machine.level.lanes(), machine.level.panel(), BOUNDS + side * side);
        let grid = [1, 2].map(|axis| shape.pixels[axis].len.div_ceil(side - 2));
        let count = shape.pixels[0].len * grid[0] * grid[1];
        let (inputs, outputs) = (shape.depth.div_ceil(lanes), shape.columns.div_ceil(lanes));
        let per_patch = points * shape.depth * outputs / 2;
        let threads = machine.threads_for(count.saturating_mul(per_patch));

        // A task may have one patch over its tiles, rather than leave a nearly empty task.
        let blocks = count.saturating_sub(1).div_ceil(tiles * TILE_ROWS).max(1);
        let even = blocks.next_multiple_of(threads);
        let blocks = if blocks < 8 * threads && count / even >= 4 { even } else { blocks };
        let patches = Partition::new(count, if blocks > 8 * threads { TILE_ROWS } else { 1 }, blocks);
        let columns = Partition::new(shape.columns, panel, threads / patches.parts);
        // The odd line keeps the rows of a tile out of each other's cache sets.
        let input_floats = points * inputs * lanes + LINE;
        let product_floats = points * panel.min(outputs * lanes);

        let products = (patches.parts * row_cost(count / patches.parts)).max(count).saturating_mul(per_patch);
        let transforms = count.saturating_mul(points * (6 * inputs * columns.parts + 4 * outputs));
        let (weight_bytes, cache) = (points * shape.depth * outputs * lanes * 4, machine.cache_bytes);
        let patch_bytes = patches.longest() * (input_floats + product_floats) * 4;
        // What overflows the cache is fetched again and again, mostly behind the arithmetic.
        let refetched = if weight_bytes + patch_bytes > cache * 3 / 4 {
            weight_bytes.saturating_mul(patches.parts)
        } else {
            0
        };
        let spilled = if patch_bytes > cache * 3 / 4 { products / 8 } else { 0 };
        // Larger weights cost resident memory and start-up time, so each byte must save half a cycle a run.
        let memory =
            (weight_bytes / points * (rows_per_channel(side) - 9) / 2 + patch_bytes / 3) / shape.sharers;
        let cost =
            [transforms, refetched / 128, spilled, memory].into_iter().fold(products, usize::saturating_add);
        Self { side, grid, patches, columns, input_floats, product_floats, threads, cost }
    }

    pub(super) fn scratch(&self) -> usize {
        self.patches.longest() * (self.input_floats + self.product_floats)
    }
}
