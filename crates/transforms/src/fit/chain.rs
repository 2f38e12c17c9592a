//! A chain: consecutive steps that run tile by tile.
//!
//! The last step is tiled first. Each op that is tiled says which boxes of its inputs its tiles read, so the chain
//! grows backwards, one step at a time. What two consecutive tiles both read is carried over, not computed twice.

use std::ops::Range;
use std::rc::Rc;

use ir_core::{OpId, TensorId};
use ops::{Function, OpKind, ReduceKind};
use regions::IndexBox;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::costs::Costs;
use super::profile::MemoryProfile;
use super::tiler::{Tile, rearranges};
use super::tiling::{Segment, TileAxis, Tiling};

/// The most disjoint parts of one tensor that a tile may read, such as the query, key and value of one head.
const MAX_WINDOWS: usize = 4;

/// One item for each tile. An estimate looks at two tiles, and then nothing is allocated.
type PerTile<T> = SmallVec<[T; 2]>;

/// A sliding window over a tensor: the part of it that exists during each tile.
#[derive(Clone, Debug)]
pub(super) struct Window {
    pub(super) tensor: TensorId,
    /// `None` for a tile that reads none of it.
    pub(super) boxes: PerTile<Option<IndexBox>>,
    /// The last step that reads it, perhaps through views.
    pub(super) last_reader: usize,
}

/// How a stage fills its window for one tile.
#[derive(Clone, Debug, Default)]
pub(super) struct Iteration {
    /// The box that is carried over from the previous tile, and the axis along which the rest follows.
    pub(super) carried: Option<(IndexBox, usize)>,
    /// The box that is computed.
    pub(super) computed: Option<IndexBox>,
    /// What computes it. It is not looked up for an elementwise op that is fused into another.
    pub(super) tile: Option<Rc<Tile>>,
}

/// An op that fills one window, tile by tile.
#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) op: OpId,
    pub(super) window: usize,
    pub(super) iterations: PerTile<Iteration>,
    /// The window of each input. `None` for a weight, and for an input that no tile reads.
    pub(super) sources: SmallVec<[Option<usize>; 3]>,
    /// How the tiles are joined into the whole result, if ops after the chain need that.
    pub(super) joined: Option<TileAxis>,
}

pub(super) struct Chain<'a> {
    pub(super) profile: &'a MemoryProfile,
    pub(super) costs: &'a Costs<'a>,
    pub(super) tiling: Tiling,
    /// Its first step.
    pub(super) first: usize,
    /// From the last to the first.
    pub(super) stages: Vec<Stage>,
    pub(super) windows: Vec<Window>,
    /// How many of its tiles are worked out.
    tiles: usize,
    windows_of: FxHashMap<TensorId, SmallVec<[usize; MAX_WINDOWS]>>,
    /// The ops that tiles replace entirely, so that they need no whole input.
    replaced: FxHashSet<OpId>,
    /// Tensors that must be whole before the first tile.
    invariant: FxHashSet<TensorId>,
}

impl<'a> Chain<'a> {
    /// A chain to [`start`](Self::start). Starting it again and again reuses its memory.
    pub(super) fn empty(profile: &'a MemoryProfile, costs: &'a Costs<'a>) -> Self {
        let tiling = Tiling { root: 0, axis: TileAxis::Reduction, len: 0, tile_len: 1 };
        let (stages, windows, windows_of, replaced, invariant) = Default::default();
        Self { profile, costs, tiling, first: 0, stages, windows, tiles: 0, windows_of, replaced, invariant }
    }

    /// A segment's chain with all its tiles. `None` if a tile that the estimate did not look at cannot be cut.
    pub(super) fn of(profile: &'a MemoryProfile, costs: &'a Costs<'a>, segment: &Segment) -> Option<Self> {
        let mut chain = Self::empty(profile, costs);
        chain.start(segment.tiling?, usize::MAX)?;
        (segment.first..segment.last).try_for_each(|_| chain.grow())?;
        Some(chain)
    }

    /// Becomes the chain of just the tiling's root, with at most so many tiles worked out. `None` if it cannot be cut so.
    pub(super) fn start(&mut self, tiling: Tiling, tiles: usize) -> Option<()> {
        (self.tiling, self.first, self.tiles) = (tiling, tiling.root, tiles.min(tiling.tiles()));
        self.stages.clear();
        self.windows.clear();
        self.windows_of.clear();
        self.replaced.clear();
        self.invariant.clear();

        let (graph, step) = (&self.profile.graph, &self.profile.steps[tiling.root]);
        (!step.is_pinned).then_some(())?;
        let rest = match tiling.axis {
            TileAxis::Result(axis) => {
                let result = *graph[*step.ops.last()?].outputs().first()?;
                let whole = Some(IndexBox::full(graph[result].shape())).filter(|whole| whole.count() > 0)?;
                let boxes = (0..self.tiles).map(|tile| Some(whole.with_range(axis, tiling.range(tile))));
                self.require(result, boxes.collect(), tiling.root)?;
                &step.ops[..]
            }
            TileAxis::Reduction => {
                self.add_reduction(step.anchor)?;
                &step.ops[..step.ops.iter().position(|&op| op == step.anchor)?]
            }
        };
        rest.iter().rev().try_for_each(|&op| self.add(op))
    }

    /// Takes in the step before its first. After `None`, the chain can only be started again.
    pub(super) fn grow(&mut self) -> Option<()> {
        self.first = self.first.checked_sub(1)?;
        let step = Some(&self.profile.steps[self.first]).filter(|step| !step.is_pinned)?;
        step.ops.iter().rev().try_for_each(|&op| self.add(op))
    }

    pub(super) fn reads(&self, tensor: TensorId) -> bool {
        self.windows_of.contains_key(&tensor)
    }

    /// How the partial results are merged, if the chain is tiled along a reduction axis.
    pub(super) fn merge(&self) -> Option<ReduceKind> {
        (self.tiling.axis == TileAxis::Reduction).then_some(())?;
        let anchor = self.profile.steps[self.tiling.root].anchor;
        Some(self.profile.tiler(anchor).reduction_axes(&self.profile.graph, anchor)?.merge)
    }

    /// The additions that directly follow the chain's sum, each with its addend, if that exists before the chain.
    /// They are done first, so that the sum can accumulate in place in a residual.
    pub(super) fn leading_addends(&self) -> impl Iterator<Item = (OpId, TensorId)> {
        let (profile, graph) = (self.profile, &self.profile.graph);
        let step = &profile.steps[self.tiling.root];
        let next = move |&(op, _): &(OpId, TensorId)| {
            let sum = &graph[graph[op].outputs()[0]];
            let port = sum.consumers().next().filter(|_| sum.consumers().len() == 1 && !sum.is_output())?;
            let node = &graph[port.op];
            let adds = *node.op().kind() == OpKind::Function(Function::Add) && step.ops.contains(&port.op);
            let addend = *node.inputs().get(1 - port.index.min(1)).filter(|_| adds)?;
            let fits = graph[node.outputs()[0]].ty() == sum.ty() && profile.def(addend) < Some(self.first);
            fits.then_some((port.op, addend))
        };
        let start =
            (self.merge() == Some(ReduceKind::Sum)).then(|| (step.anchor, graph[step.anchor].outputs()[0]));
        std::iter::successors(start, next).skip(1)
    }

    fn add_reduction(&mut self, op: OpId) -> Option<()> {
        let graph = &self.profile.graph;
        let result = *graph[op].outputs().first()?;
        let whole = IndexBox::full(graph[result].shape());
        let iteration = |tile| {
            let partial = self.profile.tiler(op).partial(graph, op, self.tiling.range(tile), self.costs)?;
            Some(Iteration { carried: None, computed: Some(whole.clone()), tile: Some(partial) })
        };
        let iterations = (0..self.tiles).map(iteration).collect::<Option<_>>()?;
        let window = self.require(result, smallvec![Some(whole); self.tiles], self.tiling.root)?;
        self.add_stage(op, window, iterations, Some(TileAxis::Reduction))?;
        self.replaced.insert(op);
        Some(())
    }

    /// Fuses an op into the chain. All its readers in the chain have been added already.
    fn add(&mut self, op: OpId) -> Option<()> {
        let (graph, tiler) = (&self.profile.graph, self.profile.tiler(op));
        let node = &graph[op];
        let &[result] = node.outputs() else { return None };
        let windows = self.windows_of.get(&result).cloned().unwrap_or_default();
        let never_slides =
            |&window: &usize| self.windows[window].boxes.windows(2).all(|two| two[0] == two[1]);
        let is_invariant = self.invariant.contains(&result) || windows.iter().any(never_slides);
        let is_view = rearranges(node.op());
        if is_invariant || windows.is_empty() {
            // A view can stay outside the chain. Any other op that the tiles do not divide ends it.
            self.invariant.extend(node.inputs().iter().filter(|_| is_invariant));
            return is_view.then_some(());
        }
        let escapes = graph[result].is_output()
            || graph[result].consumers().any(|port| !self.replaced.contains(&port.op));
        let is_root = self.stages.is_empty();
        let joined = match windows[..] {
            _ if !escapes || (is_view && !is_root) => None,
            [window] => Some(TileAxis::Result(self.cover(window)?)),
            _ => return None,
        };
        let needs_tile =
            op == self.profile.steps[self.first].anchor || tiler.elementwise_rules(graph, op).is_none();
        for window in windows {
            let (boxes, mut iterations) = (&self.windows[window].boxes, PerTile::new());
            for (tile, now) in boxes.iter().enumerate() {
                // A view carries nothing over. It passes the whole box on to the op that computes it.
                let before =
                    tile.checked_sub(1).filter(|_| !is_view).and_then(|before| boxes[before].as_ref());
                let mut iteration = now.as_ref().map_or_else(Iteration::default, |now| slide(before, now));
                if let Some(computed) = iteration.computed.as_ref().filter(|_| needs_tile) {
                    iteration.tile = Some(tiler.tile(graph, op, computed, self.costs)?);
                }
                iterations.push(iteration);
            }
            self.add_stage(op, window, iterations, joined)?;
        }
        self.replaced.extend((!escapes || joined.is_some()).then_some(op));
        Some(())
    }

    fn add_stage(
        &mut self,
        op: OpId,
        window: usize,
        iterations: PerTile<Iteration>,
        joined: Option<TileAxis>,
    ) -> Option<()> {
        let (profile, graph) = (self.profile, &self.profile.graph);
        let is_view = matches!(graph[op].op().kind(), OpKind::View(_));
        let reader = if is_view { self.windows[window].last_reader } else { self.first };
        let mut sources = SmallVec::new();
        for (index, &input) in graph[op].inputs().iter().enumerate() {
            if profile.is_weight(input) {
                sources.push(None);
                continue;
            }
            let mut boxes = PerTile::new();
            for iteration in &iterations {
                let read = match (&iteration.tile, &iteration.computed) {
                    (Some(tile), _) => Some(tile.inputs[index].clone()),
                    (None, Some(computed)) => {
                        let rules = &profile.tiler(op).elementwise_rules(graph, op)?[index];
                        Some(computed.preimage(graph[input].shape(), |axis| Some(rules[axis]))?)
                    }
                    (None, None) => None,
                };
                boxes.push(read.filter(|read| read.count() > 0));
            }
            let is_read = boxes.iter().any(Option::is_some);
            sources.push(if is_read { Some(self.require(input, boxes, reader)?) } else { None });
        }
        self.stages.push(Stage { op, window, iterations, sources, joined });
        Some(())
    }

    /// Records that the tiles read these boxes of a tensor, and returns the window that will hold them.
    fn require(
        &mut self,
        tensor: TensorId,
        boxes: PerTile<Option<IndexBox>>,
        reader: usize,
    ) -> Option<usize> {
        let known = self.windows_of.entry(tensor).or_default();
        let overlaps = |&&window: &&usize| {
            let both = self.windows[window].boxes.iter().zip(&boxes);
            both.filter_map(|(a, b)| a.as_ref().zip(b.as_ref())).any(|(a, b)| a.overlaps(b))
        };
        let Some(&number) = known.iter().find(overlaps) else {
            (known.len() < MAX_WINDOWS).then_some(())?;
            known.push(self.windows.len());
            self.windows.push(Window { tensor, boxes, last_reader: reader });
            return Some(self.windows.len() - 1);
        };
        let window = &mut self.windows[number];
        window.last_reader = window.last_reader.max(reader);
        for (old, new) in window.boxes.iter_mut().zip(&boxes) {
            if let Some(new) = new {
                *old = Some(old.as_ref().map_or_else(|| new.clone(), |old| old.hull(new)));
            }
        }
        Some(number)
    }

    /// Widens a window until its boxes cover the tensor, in order along one axis, and returns that axis.
    fn cover(&mut self, window: usize) -> Option<usize> {
        let Window { tensor, boxes, .. } = &mut self.windows[window];
        let whole = IndexBox::full(self.profile.graph[*tensor].shape());
        let axis = boxes[0].as_ref()?.differing_axis(&whole)?;
        let mut covered = 0..0;
        for (tile, own) in boxes.iter_mut().enumerate() {
            let read = own.as_ref().map_or(covered.end..covered.end, |own| own[axis].clone());
            (read.start >= covered.start).then_some(())?;
            let end =
                if tile + 1 == self.tiling.tiles() { whole[axis].end } else { read.end.max(covered.end) };
            covered = read.start.min(covered.end)..end;
            *own = (!covered.is_empty()).then(|| whole.with_range(axis, covered.clone()));
        }
        Some(axis)
    }
}

/// Divides a window's new box into what it shares with the previous box and what must be computed.
fn slide(before: Option<&IndexBox>, now: &IndexBox) -> Iteration {
    let axis = before
        .and_then(|before| if before == now { now.first().map(|_| 0) } else { before.differing_axis(now) });
    match before.zip(axis).filter(|&(before, axis)| before[axis].contains(&now[axis].start)) {
        None => Iteration { carried: None, computed: Some(now.clone()), tile: None },
        Some((before, axis)) => {
            let Range { start, end } = now[axis];
            let middle = before[axis].end.min(end);
            let computed = (middle < end).then(|| now.with_range(axis, middle..end));
            Iteration { carried: Some((now.with_range(axis, start..middle), axis)), computed, tile: None }
        }
    }
}
