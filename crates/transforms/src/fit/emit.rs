//! Writing the chosen chains into the graph.
//!
//! The estimated peak holds only if the tiles run one after another, so every step gets a priority of its own, which
//! the scheduler obeys. The ops of one step share theirs, so that the back end can fuse them again.

use ir_core::{Data, OpId, TensorId, TensorType};
use ops::{Builder, Concat, Graph, ReduceKind, Signature, TiledOp, View};
use regions::IndexBox;
use rustc_hash::FxHashMap;

use super::chain::{Chain, Stage};
use super::profile::MemoryProfile;
use super::tiler::rearranges;
use super::tiling::TileAxis;
use crate::Error;
use crate::reduction;

/// The priority of the first step. Every whole number below it is an `f32`.
const FIRST: usize = 1 << 24;

/// A graph with its chains split, and with the order of its steps fixed.
pub(super) struct Rewritten {
    pub(super) graph: Graph,
    pub(super) priorities: PriorityMap,
}

/// For each priority, from the highest, the first step of the segment whose ops have it.
pub(super) struct PriorityMap(Vec<usize>);

impl PriorityMap {
    pub(super) fn segment_of(&self, priority: f32) -> Option<usize> {
        self.0.get(FIRST.checked_sub(priority as usize)?).copied()
    }
}

/// `chains` are in order, and have all their tiles worked out.
pub(super) fn rewrite(profile: &MemoryProfile, chains: &[Chain<'_>]) -> Result<Rewritten, Error> {
    let mut writer = GraphWriter {
        graph: profile.graph.clone(),
        priorities: Vec::new(),
        replacements: FxHashMap::default(),
    };
    for (op, _) in profile.graph.nodes() {
        writer.graph.set_priority(op, FIRST as f32)?;
    }
    let mut chains = chains.iter().peekable();
    let mut step = 0;
    while step < profile.steps.len() {
        let chain = chains.next_if(|chain| chain.first == step);
        let steps = &profile.steps[step..=chain.map_or(step, |chain| chain.tiling.root)];
        // Of a chain's own ops, only views and what follows a sum are left.
        let priority = match chain {
            Some(chain) => ChainWriter::write(&mut writer, chain)?,
            None => writer.next_priority(step),
        };
        for &op in steps.iter().flat_map(|step| &step.ops) {
            let is_early = chain.is_some() && rearranges(profile.graph[op].op());
            writer.graph.set_priority(op, if is_early { writer.first_priority(step) } else { priority })?;
        }
        step += steps.len();
    }
    writer.graph.prune();
    Ok(Rewritten { graph: writer.graph, priorities: PriorityMap(writer.priorities) })
}

struct GraphWriter {
    graph: Graph,
    priorities: Vec<usize>,
    /// The tensor that replaces each result of an earlier chain.
    replacements: FxHashMap<TensorId, TensorId>,
}

impl GraphWriter {
    fn next_priority(&mut self, segment: usize) -> f32 {
        self.priorities.push(segment);
        (FIRST + 1).saturating_sub(self.priorities.len()) as f32
    }

    fn first_priority(&self, segment: usize) -> f32 {
        FIRST.saturating_sub(self.priorities.partition_point(|&earlier| earlier < segment)) as f32
    }

    fn current(&self, tensor: TensorId) -> TensorId {
        self.replacements.get(&tensor).copied().unwrap_or(tensor)
    }

    fn builder(&mut self, op: OpId, priority: f32) -> Result<Builder<'_>, Error> {
        Ok(Builder::replacing(&mut self.graph, op)?.with_priority(priority))
    }
}

/// One chain, while it is being written.
struct ChainWriter<'w, 'c> {
    writer: &'w mut GraphWriter,
    chain: &'c Chain<'c>,
    priority: f32,
    /// By window: the current tile, what is kept of it for the next, and the parts of the result.
    values: Vec<Option<TensorId>>,
    kept: Vec<Option<TensorId>>,
    parts: Vec<Vec<TensorId>>,
    slices: FxHashMap<(TensorId, IndexBox), TensorId>,
}

impl<'w, 'c> ChainWriter<'w, 'c> {
    /// Gives the priority of the last tile.
    fn write(writer: &'w mut GraphWriter, chain: &'c Chain<'c>) -> Result<f32, Error> {
        let windows = chain.windows.len();
        let (values, kept, parts) = (vec![None; windows], vec![None; windows], vec![Vec::new(); windows]);
        let mut this =
            Self { writer, chain, priority: 0.0, values, kept, parts, slices: FxHashMap::default() };
        for tile in 0..chain.tiling.tiles() {
            let mut step = None;
            for stage in chain.stages.iter().rev() {
                if std::mem::replace(&mut step, chain.profile.step_of(stage.op)) != step {
                    this.priority = this.writer.next_priority(chain.first);
                }
                this.write_iteration(stage, tile)?;
            }
        }
        chain.stages.iter().try_for_each(|stage| this.join(stage))?;
        Ok(this.priority)
    }

    fn write_iteration(&mut self, stage: &Stage, tile: usize) -> Result<(), Error> {
        let (iteration, window) = (&stage.iterations[tile], &self.chain.windows[stage.window]);
        let mut made = None;
        if let Some(computed) = &iteration.computed {
            let cut = self.cut(stage, computed, tile)?;
            let inputs =
                cut.inputs.iter().enumerate().map(|(index, taken)| self.input(stage, index, taken, tile));
            let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            let first_new = self.writer.graph.tensor_bound();
            let result = self.builder(stage)?.apply(cut.op.with_in_place(None), &inputs)?;
            if result.index() >= first_new {
                self.name_tile(result, window.tensor, tile)?;
            }
            made = Some(result);
        }
        let carried = iteration.carried.as_ref().zip(self.kept[stage.window].take());
        self.values[stage.window] = match carried {
            None => made,
            Some((&(_, axis), kept)) => {
                // It is copied, or the next tile's whole buffer would be live from the previous tile on.
                let parts: Vec<_> = [self.copy(stage, kept)?].into_iter().chain(made).collect();
                let joined = self.builder(stage)?.apply(Concat { axis }, &parts)?;
                self.name_tile(joined, window.tensor, tile)?;
                Some(joined)
            }
        };
        let next = stage.iterations.get(tile + 1).and_then(|next| next.carried.as_ref());
        if let Some(((wanted, _), value)) = next.zip(self.values[stage.window])
            && let Some(held) = &window.boxes[tile]
        {
            let tail = self.slice(stage, value, wanted.relative_to(held))?;
            self.kept[stage.window] = Some(self.copy(stage, tail)?);
        }
        match (stage.joined, made) {
            (Some(TileAxis::Reduction), Some(partial)) => self.accumulate(stage, partial, tile)?,
            (Some(_), Some(part)) => self.parts[stage.window].push(part),
            _ => {}
        }
        Ok(())
    }

    /// The op that computes one tile of a stage.
    fn cut(&self, stage: &Stage, computed: &IndexBox, tile: usize) -> Result<TiledOp, Error> {
        let (profile, op) = (self.chain.profile, stage.op);
        let cut = if stage.joined == Some(TileAxis::Reduction) {
            let axes = profile.tiler(op).reduction_axes(&profile.graph, op);
            axes.and_then(|axes| reduction::partial(&profile.graph, op, axes, self.chain.tiling.range(tile)))
        } else {
            profile.graph[op].op().cut(&Signature::of(&profile.graph, op)?, computed)
        };
        Ok(cut.ok_or_else(|| ops::Error::Invalid("the op cannot be cut as its rules say".into()))?)
    }

    fn input(
        &mut self,
        stage: &Stage,
        index: usize,
        taken: &IndexBox,
        tile: usize,
    ) -> Result<TensorId, Error> {
        let original = self.chain.profile.graph[stage.op].inputs()[index];
        if taken.count() == 0 {
            let whole = self.chain.profile.graph[original].ty();
            let nothing = Data::build(TensorType::new(whole.dtype, taken.shape()), |_| {})?;
            let mut builder = self.builder(stage)?;
            let nothing = builder.constant(nothing);
            return Ok(builder.truncate(nothing, &whole.shape.window(taken), Vec::new())?);
        }
        let made_here =
            |window: usize| self.values[window].zip(self.chain.windows[window].boxes[tile].as_ref());
        match stage.sources[index].and_then(made_here) {
            Some((value, held)) => self.slice(stage, value, taken.relative_to(held)),
            None => self.slice(stage, self.writer.current(original), taken.clone()),
        }
    }

    fn accumulate(&mut self, stage: &Stage, partial: TensorId, tile: usize) -> Result<(), Error> {
        let addends = match self.parts[stage.window].pop() {
            Some(so_far) => vec![so_far],
            None => self.chain.leading_addends().map(|(_, addend)| self.writer.current(addend)).collect(),
        };
        let (tiling, merge) = (self.chain.tiling, self.chain.merge().unwrap_or(ReduceKind::Sum));
        let divisor =
            reduction::divisor(&self.chain.profile.graph, self.chain.profile.steps[tiling.root].anchor);
        let divisor = divisor.filter(|_| tiling.range(tile).end == tiling.len);
        let sum = reduction::merge(&mut self.builder(stage)?, merge, divisor, partial, addends)?;
        self.parts[stage.window].push(sum);
        Ok(())
    }

    fn join(&mut self, stage: &Stage) -> Result<(), Error> {
        let (graph, parts) = (&self.chain.profile.graph, std::mem::take(&mut self.parts[stage.window]));
        let (last, whole) = match stage.joined {
            None => return Ok(()),
            Some(TileAxis::Reduction) => {
                (self.chain.leading_addends().last().map_or(stage.op, |(op, _)| op), parts[0])
            }
            // A part that has to be copied in gets this priority, and so is copied as soon as it is made.
            Some(TileAxis::Result(axis)) => {
                let priority = self.writer.first_priority(self.chain.first);
                (stage.op, self.writer.builder(stage.op, priority)?.apply(Concat { axis }, &parts)?)
            }
        };
        let old = graph[last].outputs()[0];
        self.writer.graph.rename_tensor(whole, graph[old].name())?;
        self.writer.graph.replace_uses(old, whole)?;
        self.writer.replacements.insert(old, whole);
        Ok(())
    }

    fn name_tile(&mut self, tensor: TensorId, whole: TensorId, tile: usize) -> Result<(), Error> {
        let (name, count) = (self.chain.profile.graph[whole].name(), self.chain.tiling.tiles());
        Ok(self.writer.graph.rename_tensor(tensor, format!("{name} (tile {} of {count})", tile + 1))?)
    }

    fn builder(&mut self, stage: &Stage) -> Result<Builder<'_>, Error> {
        self.writer.builder(stage.op, self.priority)
    }

    fn slice(&mut self, stage: &Stage, tensor: TensorId, part: IndexBox) -> Result<TensorId, Error> {
        let key = (tensor, part);
        if let Some(&slice) = self.slices.get(&key) {
            return Ok(slice);
        }
        let slice = self.builder(stage)?.apply(View::window(&key.1), &[tensor])?;
        self.slices.insert(key, slice);
        Ok(slice)
    }

    fn copy(&mut self, stage: &Stage, tensor: TensorId) -> Result<TensorId, Error> {
        let op = self.builder(stage)?.insert(View::Copy, &[tensor])?;
        let (copy, whole) = (self.writer.graph[op].outputs()[0], self.chain.windows[stage.window].tensor);
        self.writer
            .graph
            .rename_tensor(copy, format!("{} (carried over)", self.chain.profile.graph[whole].name()))?;
        Ok(copy)
    }
}
