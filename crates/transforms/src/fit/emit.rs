//! Writing the chosen chains into the graph.
//!
//! The memory that was estimated holds only if the pieces run in turn, so every op gets a priority of its own,
//! which the scheduler obeys. The parts of one step share theirs, so that they can be fused again.

use std::ops::Range;

use ir_core::{Data, OpId, TensorId, TensorType};
use ops::{Builder, Concat, Function, Graph, OpKind, ReduceKind, View};
use rustc_hash::FxHashMap;

use super::block::{self, Block};
use super::chain::{Chain, Direction, Job};
use super::sketch::Sketch;
use super::terms;
use crate::Error;

/// The priority of the first step. Every whole number below it is an `f32`.
const FIRST: usize = 1 << 24;

/// A graph with its chains split, and with the order of its steps fixed.
pub(super) struct Rewritten {
    pub(super) graph: Graph,
    pub(super) origins: Origins,
}

/// For each priority, from the highest, the first unit of the chain that has it, or the unit itself.
pub(super) struct Origins(Vec<usize>);

impl Origins {
    pub(super) fn of(&self, priority: f32) -> Option<usize> {
        self.0.get(FIRST.checked_sub(priority as usize)?).copied()
    }
}

/// `chains` are in order, and have all their pieces worked out.
pub(super) fn rewrite(sketch: &Sketch, chains: &[Chain<'_>]) -> Result<Rewritten, Error> {
    let mut writer =
        Writer { graph: sketch.graph.clone(), origins: Vec::new(), stand_ins: FxHashMap::default() };
    for (op, _) in sketch.graph.nodes() {
        writer.graph.set_priority(op, FIRST as f32)?;
    }
    let mut chains = chains.iter().peekable();
    let mut unit = 0;
    while unit < sketch.units.len() {
        let chain = chains.next_if(|chain| chain.first == unit);
        let units = &sketch.units[unit..=chain.map_or(unit, |chain| chain.seed.unit)];
        // Of a chain's own ops, only views and what follows a sum are left.
        let priority = match chain {
            Some(chain) => Pieces::write(&mut writer, chain)?,
            None => writer.next_priority(unit),
        };
        for &op in units.iter().flat_map(|unit| &unit.ops) {
            let is_early = chain.is_some() && super::sketch::rearranges(&sketch.graph, op);
            writer.graph.set_priority(op, if is_early { writer.first_priority(unit) } else { priority })?;
        }
        unit += units.len();
    }
    writer.graph.prune();
    Ok(Rewritten { graph: writer.graph, origins: Origins(writer.origins) })
}

/// The additions that directly follow a chain's sum, each with what it adds, if that is known before the chain.
/// They are done first, so that the sum can be gathered in the place of a residual.
pub(super) fn leading_addends(chain: &Chain<'_>) -> Vec<(OpId, TensorId)> {
    let (sketch, graph) = (chain.sketch, &chain.sketch.graph);
    let unit = &sketch.units[chain.seed.unit];
    let next = |&(op, _): &(OpId, TensorId)| {
        let sum = &graph[graph[op].outputs()[0]];
        let port = sum.consumers().next().filter(|_| sum.consumers().len() == 1 && !sum.is_output())?;
        let node = &graph[port.op];
        let adds = *node.op().kind() == OpKind::Function(Function::Add) && unit.ops.contains(&port.op);
        let addend = *node.inputs().get(1 - port.index.min(1)).filter(|_| adds)?;
        let fits = graph[node.outputs()[0]].ty() == sum.ty() && sketch.made(addend) < Some(chain.first);
        fits.then_some((port.op, addend))
    };
    let is_sum = chain.seed.direction == Direction::Terms && merge_of(chain) == ReduceKind::Sum;
    let start = is_sum.then(|| (unit.lead, graph[unit.lead].outputs()[0]));
    std::iter::successors(start, next).skip(1).collect()
}

fn merge_of(chain: &Chain<'_>) -> ReduceKind {
    let lead = chain.sketch.units[chain.seed.unit].lead;
    terms::of(&chain.sketch.graph, lead).first().map_or(ReduceKind::Sum, |terms| terms.merge)
}

struct Writer {
    graph: Graph,
    origins: Vec<usize>,
    /// What has taken the place of each result of an earlier chain.
    stand_ins: FxHashMap<TensorId, TensorId>,
}

impl Writer {
    fn next_priority(&mut self, origin: usize) -> f32 {
        self.origins.push(origin);
        (FIRST + 1).saturating_sub(self.origins.len()) as f32
    }

    fn first_priority(&self, origin: usize) -> f32 {
        FIRST.saturating_sub(self.origins.partition_point(|&earlier| earlier < origin)) as f32
    }

    fn present(&self, tensor: TensorId) -> TensorId {
        self.stand_ins.get(&tensor).copied().unwrap_or(tensor)
    }

    fn builder(&mut self, op: OpId, priority: f32) -> Result<Builder<'_>, Error> {
        Ok(Builder::replacing(&mut self.graph, op)?.with_priority(priority))
    }
}

/// One chain, while it is being written.
struct Pieces<'w, 'c> {
    writer: &'w mut Writer,
    chain: &'c Chain<'c>,
    priority: f32,
    /// By strand: the present piece, what is kept of it for the next, and the parts of the result.
    values: Vec<Option<TensorId>>,
    kept: Vec<Option<TensorId>>,
    parts: Vec<Vec<TensorId>>,
    slices: FxHashMap<(TensorId, Block), TensorId>,
}

impl<'w, 'c> Pieces<'w, 'c> {
    /// Gives the priority of the last piece.
    fn write(writer: &'w mut Writer, chain: &'c Chain<'c>) -> Result<f32, Error> {
        let strands = chain.strands.len();
        let (values, kept, parts) = (vec![None; strands], vec![None; strands], vec![Vec::new(); strands]);
        let mut pieces =
            Self { writer, chain, priority: 0.0, values, kept, parts, slices: FxHashMap::default() };
        for piece in 0..chain.seed.pieces() {
            let mut unit = None;
            for job in chain.jobs.iter().rev() {
                if std::mem::replace(&mut unit, chain.sketch.unit_of(job.op)) != unit {
                    pieces.priority = pieces.writer.next_priority(chain.first);
                }
                pieces.take_turn(job, piece)?;
            }
        }
        chain.jobs.iter().try_for_each(|job| pieces.join(job))?;
        Ok(pieces.priority)
    }

    fn take_turn(&mut self, job: &Job, piece: usize) -> Result<(), Error> {
        let (turn, strand) = (&job.turns[piece], &self.chain.strands[job.strand]);
        let mut made = None;
        if let Some((_, cut)) = &turn.made {
            let inputs =
                cut.inputs.iter().enumerate().map(|(index, taken)| self.input(job, index, taken, piece));
            let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
            let first_new = self.writer.graph.tensor_bound();
            let result = self.builder(job)?.apply(cut.op.clone().with_in_place(None), &inputs)?;
            if result.index() >= first_new {
                self.name_piece(result, strand.tensor, piece)?;
            }
            made = Some(result);
        }
        let carried = turn.carried.as_ref().zip(self.kept[job.strand].take());
        self.values[job.strand] = match carried {
            None => made,
            Some((&(_, axis), kept)) => {
                // Were it kept in the next piece's buffer, that would have to be reserved all the while.
                let parts: Vec<_> = [self.copy(job, kept)?].into_iter().chain(made).collect();
                let joined = self.builder(job)?.apply(Concat { axis }, &parts)?;
                self.name_piece(joined, strand.tensor, piece)?;
                Some(joined)
            }
        };
        let next = job.turns.get(piece + 1).and_then(|next| next.carried.as_ref());
        if let Some(((wanted, _), value)) = next.zip(self.values[job.strand])
            && let Some(held) = &strand.needed[piece]
        {
            let tail = self.slice(job, value, block::relative(wanted, held))?;
            self.kept[job.strand] = Some(self.copy(job, tail)?);
        }
        match (job.joined, made) {
            (Some(Direction::Terms), Some(partial)) => self.accumulate(job, partial, piece)?,
            (Some(_), Some(part)) => self.parts[job.strand].push(part),
            _ => {}
        }
        Ok(())
    }

    fn input(&mut self, job: &Job, index: usize, taken: &Block, piece: usize) -> Result<TensorId, Error> {
        let original = self.chain.sketch.graph[job.op].inputs()[index];
        if block::count(taken) == 0 {
            let shape: Vec<_> = taken.iter().map(Range::len).collect();
            let nothing = Data::build(TensorType::new(self.writer.graph[original].dtype(), shape), |_| {})?;
            return Ok(self.builder(job)?.constant(nothing));
        }
        let made_here =
            |strand: usize| self.values[strand].zip(self.chain.strands[strand].needed[piece].as_ref());
        match job.sources[index].and_then(made_here) {
            Some((value, held)) => self.slice(job, value, block::relative(taken, held)),
            None => self.slice(job, self.writer.present(original), taken.clone()),
        }
    }

    fn accumulate(&mut self, job: &Job, partial: TensorId, piece: usize) -> Result<(), Error> {
        let addends = match self.parts[job.strand].pop() {
            Some(so_far) => vec![so_far],
            None => {
                leading_addends(self.chain).iter().map(|&(_, addend)| self.writer.present(addend)).collect()
            }
        };
        let (seed, merge) = (self.chain.seed, merge_of(self.chain));
        let divisor = terms::divisor(&self.chain.sketch.graph, self.chain.sketch.units[seed.unit].lead);
        let divisor = divisor.filter(|_| seed.range(piece).end == seed.len);
        let sum = terms::merge(&mut self.builder(job)?, merge, divisor, partial, addends)?;
        self.parts[job.strand].push(sum);
        Ok(())
    }

    fn join(&mut self, job: &Job) -> Result<(), Error> {
        let (graph, parts) = (&self.chain.sketch.graph, std::mem::take(&mut self.parts[job.strand]));
        let (last, whole) = match job.joined {
            None => return Ok(()),
            Some(Direction::Terms) => {
                (leading_addends(self.chain).last().map_or(job.op, |&(op, _)| op), parts[0])
            }
            // A part that has to be copied in gets this priority, and so is copied as soon as it is made.
            Some(Direction::Axis(axis)) => {
                let priority = self.writer.first_priority(self.chain.first);
                (job.op, self.writer.builder(job.op, priority)?.apply(Concat { axis }, &parts)?)
            }
        };
        let old = graph[last].outputs()[0];
        self.writer.graph.rename_tensor(whole, graph[old].name())?;
        self.writer.graph.replace_uses(old, whole)?;
        self.writer.stand_ins.insert(old, whole);
        Ok(())
    }

    fn name_piece(&mut self, tensor: TensorId, whole: TensorId, piece: usize) -> Result<(), Error> {
        let (name, count) = (self.chain.sketch.graph[whole].name(), self.chain.seed.pieces());
        Ok(self.writer.graph.rename_tensor(tensor, format!("{name} (piece {} of {count})", piece + 1))?)
    }

    fn builder(&mut self, job: &Job) -> Result<Builder<'_>, Error> {
        self.writer.builder(job.op, self.priority)
    }

    fn slice(&mut self, job: &Job, tensor: TensorId, block: Block) -> Result<TensorId, Error> {
        let key = (tensor, block);
        if let Some(&slice) = self.slices.get(&key) {
            return Ok(slice);
        }
        let slice = self.builder(job)?.apply(View::window(&key.1), &[tensor])?;
        self.slices.insert(key, slice);
        Ok(slice)
    }

    fn copy(&mut self, job: &Job, tensor: TensorId) -> Result<TensorId, Error> {
        let op = self.builder(job)?.insert(View::Copy, &[tensor])?;
        let (copy, whole) = (self.writer.graph[op].outputs()[0], self.chain.strands[job.strand].tensor);
        self.writer
            .graph
            .rename_tensor(copy, format!("{} (carried over)", self.chain.sketch.graph[whole].name()))?;
        Ok(copy)
    }
}
