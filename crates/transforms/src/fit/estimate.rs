//! The memory and the time that a chain would take, estimated from its first two tiles.

use ir_core::TensorId;
use ops::OpKind;
use regions::IndexBox;

use super::chain::{Chain, Iteration, Stage, Window};
use super::profile::MemoryProfile;
use super::tiler::rearranges;
use super::tiling::TileAxis;

/// The tiles that an estimate looks at. The first is often the largest, and the second stands for the rest.
pub(super) const SAMPLED_TILES: usize = 2;

/// The cost of a chain, apart from what is live around it. So it holds for every repeat of the chain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cost {
    /// The time that it adds.
    pub(super) cycles: u64,
    /// The new bytes that its results take.
    results: usize,
    /// How many of those can take the place of inputs that are freed tile by tile.
    released: usize,
    /// What the tiles need besides the chain's inputs and results. It only grows with the chain.
    pub(super) transient: usize,
}

impl Cost {
    /// The most bytes that are live while the chain runs, if it spans these steps.
    pub(super) fn peak(&self, profile: &MemoryProfile, first: usize, last: usize) -> usize {
        let with_inputs = (profile.live_before[first] + self.results).saturating_sub(self.released);
        with_inputs.max(profile.live_before[last + 1]) + self.transient + profile.steps[last].reserved
    }
}

/// The running totals for a growing chain.
#[derive(Debug, Default)]
pub(super) struct Estimate {
    cycles: u64,
    counted_stages: usize,
    counted_windows: usize,
    /// The bytes of tiles that are live during each step, from the last step backwards.
    live_tiles: Vec<usize>,
    /// The bytes that are carried over from tile to tile.
    carried: usize,
    results: usize,
    /// The bytes of results that need no memory until a later tile writes them.
    late_results: usize,
    /// The windows over inputs of the chain that die in it.
    dying_inputs: Vec<usize>,
}

impl Estimate {
    /// Accounts for the step that the chain has just gained, and returns the chain's cost.
    pub(super) fn update(&mut self, chain: &Chain<'_>) -> Cost {
        let (profile, last) = (chain.profile, chain.tiling.root);
        let stages = &chain.stages[std::mem::replace(&mut self.counted_stages, chain.stages.len())..];
        self.live_tiles.push(profile.steps[chain.first].scratch);
        let copying: u64 = stages.iter().map(|stage| self.add_stage(chain, stage)).sum();
        self.cycles += copying * chain.tiling.tiles() as u64 + tiling_overhead(chain, stages);

        let dies = |tensor: TensorId| profile.last_use(tensor) <= Some(last);
        self.dying_inputs
            .extend(std::mem::replace(&mut self.counted_windows, chain.windows.len())..chain.windows.len());
        self.dying_inputs.retain(|&window| {
            let tensor = chain.windows[window].tensor;
            profile.def(tensor) < Some(chain.first) && dies(tensor)
        });
        let released =
            self.dying_inputs.iter().map(|&window| beyond_first_tile(profile, &chain.windows[window]));
        // A sum can accumulate in place in something that is added to it.
        let is_reused = |(_, addend): (_, TensorId)| {
            dies(addend) && !chain.reads(addend) && profile.bytes(addend) >= self.results
        };
        Cost {
            cycles: self.cycles,
            results: if chain.leading_addends().any(is_reused) { 0 } else { self.results },
            released: self.late_results.min(released.sum()),
            transient: self.carried + self.live_tiles.iter().max().unwrap_or(&0),
        }
    }

    /// Adds a stage's memory, and returns the cycles that it spends on copies for each tile.
    fn add_stage(&mut self, chain: &Chain<'_>, stage: &Stage) -> u64 {
        let (profile, window) = (chain.profile, &chain.windows[stage.window]);
        let tensor = &profile.graph[window.tensor];
        let bytes = |part: &IndexBox| part.count() * tensor.dtype().size();
        let tile = window.boxes.iter().flatten().map(bytes).max().unwrap_or(0);
        let carried = stage.iterations.iter().filter_map(|own| Some(bytes(&own.carried.as_ref()?.0))).max();
        // The inputs of a concatenation mostly have other readers too, and must be copied in.
        let gathers = matches!(profile.graph[stage.op].op().kind(), OpKind::Concat(_) | OpKind::Pad(_));
        let has_own_buffer =
            if stage.joined.is_some() { carried.is_some() } else { profile.bytes(window.tensor) > 0 };
        if has_own_buffer || gathers {
            self.live_tiles[chain.tiling.root - window.last_reader..]
                .iter_mut()
                .for_each(|live| *live += tile);
        }
        self.carried += carried.unwrap_or(0);

        // What is carried over is copied out of one tile and into the next.
        let mut copying = carried.map_or(0, |bytes| 2 * chain.costs.of_copy(bytes));
        if gathers || (has_own_buffer && stage.joined.is_some()) {
            copying += chain.costs.of_copy(tile);
        }
        if let Some(axis) = stage.joined {
            self.results += tensor.ty().byte_len();
            self.late_results += beyond_first_tile(profile, window);
            copying += if axis == TileAxis::Reduction { chain.costs.of_copy(tile / 2) } else { 0 };
        }
        copying
    }
}

/// The bytes of a window's tensor that lie outside the address range of its first tile.
fn beyond_first_tile(profile: &MemoryProfile, window: &Window) -> usize {
    let (Some(layout), Some(first)) = (&profile.tensors[window.tensor.index()].layout, &window.boxes[0])
    else {
        return 0;
    };
    let (mut tile_span, mut whole_span) = (1, 1);
    for ((range, &len), stride) in first.iter().zip(layout.shape().iter()).zip(layout.strides()) {
        tile_span += range.len().saturating_sub(1) * stride.unsigned_abs();
        whole_span += len.saturating_sub(1) * stride.unsigned_abs();
    }
    let share = tile_span as f64 / whole_span as f64;
    (profile.graph[window.tensor].ty().byte_len() as f64 * (1.0 - share)) as usize
}

/// How much longer the chain's first step takes in tiles than whole, given its stages.
fn tiling_overhead(chain: &Chain<'_>, stages: &[Stage]) -> u64 {
    let (profile, tiling) = (chain.profile, chain.tiling);
    let anchor = profile.steps[chain.first].anchor;
    if rearranges(profile.graph[anchor].op()) {
        return 0;
    }
    let cycles = |iteration: &Iteration| iteration.tile.as_ref().map_or(0.0, |tile| tile.cycles as f64);
    let later_tiles = (tiling.len - tiling.tile_len) as f64 / tiling.range(1).len() as f64;
    let of_anchor = stages.iter().filter(|stage| stage.op == anchor);
    let tiled =
        of_anchor.map(|stage| cycles(&stage.iterations[0]) + later_tiles * cycles(&stage.iterations[1]));
    let launches = chain.costs.of_copy(0) * (tiling.tiles() as u64 - 1);
    (tiled.sum::<f64>() as u64).saturating_sub(profile.cycles(chain.first, chain.costs)).max(launches)
}
