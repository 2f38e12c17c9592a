//! A run of steps that is done a piece at a time.
//!
//! The last step is cut first. Each op that is cut says which blocks of its inputs its pieces read, and so the
//! chain grows backwards, one step at a time. What two pieces in turn both read is carried over, not made twice.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{OpKind, Signature, TiledOp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::{self, Block};
use super::menu::Segment;
use super::sketch::{Sketch, rearranges};

/// The most separate parts of one tensor that a piece may read, such as the query, key and value of one head.
const MAX_STRANDS: usize = 4;

/// What the last step of a chain is cut along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    /// An axis of its result. The pieces are joined.
    Axis(usize),
    /// Its [reduction axes](ops::ReductionAxes). The pieces are merged, mostly by adding.
    Terms,
}

/// How the last step of a chain is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Seed {
    pub(super) unit: usize,
    pub(super) direction: Direction,
    /// The number of indices in that direction, and in each piece.
    pub(super) len: usize,
    pub(super) step: usize,
}

impl Seed {
    pub(super) fn pieces(&self) -> usize {
        self.len.div_ceil(self.step)
    }

    pub(super) fn range(&self, piece: usize) -> Range<usize> {
        piece * self.step..((piece + 1) * self.step).min(self.len)
    }
}

/// The part of a tensor that moves along with the pieces.
#[derive(Clone, Debug)]
pub(super) struct Strand {
    pub(super) tensor: TensorId,
    /// What each piece reads of it.
    pub(super) needed: Vec<Option<Block>>,
    /// The last unit that reads it, perhaps through views.
    pub(super) last_reader: usize,
}

/// What one piece does to get its part of a strand.
#[derive(Clone, Debug, Default)]
pub(super) struct Turn {
    /// The block that it takes over from the piece before, and the axis along which the rest follows.
    pub(super) carried: Option<(Block, usize)>,
    /// The block that it makes, and how.
    pub(super) made: Option<(Block, TiledOp)>,
}

/// An op, making one strand.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) op: OpId,
    pub(super) strand: usize,
    pub(super) turns: Vec<Turn>,
    /// The strand of each input, unless no piece reads any of it.
    pub(super) sources: Vec<Option<usize>>,
    /// How the whole result comes of the pieces, if ops after the chain need it.
    pub(super) joined: Option<Direction>,
}

#[derive(Clone, Debug)]
pub(super) struct Chain<'s> {
    pub(super) sketch: &'s Sketch,
    pub(super) seed: Seed,
    /// Its first unit.
    pub(super) first: usize,
    /// From the last to the first.
    pub(super) jobs: Vec<Job>,
    pub(super) strands: Vec<Strand>,
    /// How many pieces are worked out. Two are enough for an estimate.
    pieces: usize,
    strands_of: FxHashMap<TensorId, Vec<usize>>,
    /// The ops that the pieces stand in for, so that their inputs need not be whole for them.
    replaced: FxHashSet<OpId>,
    /// Tensors that must be whole before the first piece.
    prior: FxHashSet<TensorId>,
}

impl<'s> Chain<'s> {
    /// The chain of just the seed's unit, if that can be cut so.
    pub(super) fn new(sketch: &'s Sketch, seed: Seed, pieces: usize) -> Option<Self> {
        let mut chain = Self {
            sketch,
            seed,
            first: seed.unit,
            jobs: Vec::new(),
            strands: Vec::new(),
            pieces: pieces.min(seed.pieces()),
            strands_of: FxHashMap::default(),
            replaced: FxHashSet::default(),
            prior: FxHashSet::default(),
        };
        let unit = Some(&sketch.units[seed.unit]).filter(|unit| !unit.is_fixed)?;
        let rest = match seed.direction {
            Direction::Axis(axis) => {
                let result = *sketch.graph[*unit.ops.last()?].outputs().first()?;
                let whole = sketch.graph[result].shape().whole_box();
                let blocks =
                    (0..chain.pieces).map(|piece| Some(block::with_range(&whole, axis, seed.range(piece))));
                chain.need(result, blocks.collect(), seed.unit)?;
                &unit.ops[..]
            }
            Direction::Terms => {
                chain.add_sum(unit.lead)?;
                &unit.ops[..unit.ops.iter().position(|&op| op == unit.lead)?]
            }
        };
        rest.iter().rev().try_for_each(|&op| chain.add(op))?;
        Some(chain)
    }

    /// A segment's chain with all its pieces, unless one of those that were not sampled is impossible.
    pub(super) fn of(sketch: &'s Sketch, segment: &Segment) -> Option<Self> {
        (segment.first..segment.last)
            .try_fold(Self::new(sketch, segment.seed?, usize::MAX)?, |chain, _| chain.grown())
    }

    /// The chain with one more unit at its start, if that can be cut too.
    pub(super) fn grown(mut self) -> Option<Self> {
        self.first = self.first.checked_sub(1)?;
        let unit = Some(&self.sketch.units[self.first]).filter(|unit| !unit.is_fixed)?;
        unit.ops.iter().rev().try_for_each(|&op| self.add(op))?;
        Some(self)
    }

    pub(super) fn reads(&self, tensor: TensorId) -> bool {
        self.strands_of.contains_key(&tensor)
    }

    fn add_sum(&mut self, op: OpId) -> Option<()> {
        let (graph, node) = (&self.sketch.graph, &self.sketch.graph[op]);
        let terms = super::terms::of(graph, op).into_iter().next()?;
        let result = node.outputs()[0];
        let whole = graph[result].shape().whole_box();
        let turn = |piece| {
            let partial = super::terms::piece(graph, op, &terms, |_| self.seed.range(piece));
            Turn { carried: None, made: Some((whole.clone(), partial)) }
        };
        let turns = (0..self.pieces).map(turn).collect();
        let strand = self.need(result, vec![Some(whole); self.pieces], self.seed.unit)?;
        self.add_job(op, strand, turns, Some(Direction::Terms))?;
        self.replaced.insert(op);
        Some(())
    }

    fn add(&mut self, op: OpId) -> Option<()> {
        let graph = &self.sketch.graph;
        let &[result] = graph[op].outputs() else { return None };
        let strands = self.strands_of.get(&result).cloned().unwrap_or_default();
        let stands_still =
            |&strand: &usize| self.strands[strand].needed.windows(2).all(|two| two[0] == two[1]);
        let is_prior = self.prior.contains(&result) || strands.iter().any(stands_still);
        let is_view = rearranges(graph, op);
        if is_prior || strands.is_empty() {
            // A view can stay outside the chain. Work that no piece divides ends it.
            self.prior.extend(graph[op].inputs().iter().filter(|_| is_prior));
            return is_view.then_some(());
        }
        let outlives = graph[result].is_output()
            || graph[result].consumers().any(|port| !self.replaced.contains(&port.op));
        let is_last = self.jobs.is_empty();
        let joined = match strands[..] {
            _ if !outlives || (is_view && !is_last) => None,
            [strand] => Some(Direction::Axis(self.cover(strand)?)),
            _ => return None,
        };
        let signature = Signature::of(graph, op).ok()?;
        for strand in strands {
            let needed = &self.strands[strand].needed;
            let turn = |piece: usize| {
                // A view passes all that is read of it on to the op that computes it.
                let before =
                    piece.checked_sub(1).filter(|_| !is_view).and_then(|before| needed[before].as_ref());
                let (carried, fresh) = needed[piece].as_ref().map_or((None, None), |now| carry(before, now));
                let made = match fresh {
                    Some(fresh) => Some(graph[op].op().cut(&signature, &fresh).map(|piece| (fresh, piece))?),
                    None => None,
                };
                Some(Turn { carried, made })
            };
            let turns = (0..self.pieces).map(turn).collect::<Option<_>>()?;
            self.add_job(op, strand, turns, joined)?;
        }
        self.replaced.extend((!outlives || joined.is_some()).then_some(op));
        Some(())
    }

    fn add_job(
        &mut self,
        op: OpId,
        strand: usize,
        turns: Vec<Turn>,
        joined: Option<Direction>,
    ) -> Option<()> {
        let graph = &self.sketch.graph;
        let is_view = matches!(graph[op].op().kind(), OpKind::View(_));
        let reader = if is_view { self.strands[strand].last_reader } else { self.first };
        let mut sources = Vec::new();
        for (index, &input) in graph[op].inputs().iter().enumerate() {
            let read = |turn: &Turn| {
                let taken = &turn.made.as_ref()?.1.inputs[index];
                (block::count(taken) > 0).then(|| taken.clone())
            };
            let needed: Vec<_> = turns.iter().map(read).collect();
            let is_read = needed.iter().any(Option::is_some);
            sources.push(if is_read { Some(self.need(input, needed, reader)?) } else { None });
        }
        self.jobs.push(Job { op, strand, turns, sources, joined });
        Some(())
    }

    /// Notes that the pieces read these blocks of a tensor, and gives the strand that will hold them.
    fn need(&mut self, tensor: TensorId, needed: Vec<Option<Block>>, reader: usize) -> Option<usize> {
        let known = self.strands_of.entry(tensor).or_default();
        let meets = |&&strand: &&usize| {
            let both = self.strands[strand].needed.iter().zip(&needed);
            both.filter_map(|(a, b)| a.as_ref().zip(b.as_ref())).any(|(a, b)| block::meet(a, b))
        };
        let Some(&number) = known.iter().find(meets) else {
            (known.len() < MAX_STRANDS).then_some(())?;
            known.push(self.strands.len());
            self.strands.push(Strand { tensor, needed, last_reader: reader });
            return Some(self.strands.len() - 1);
        };
        let strand = &mut self.strands[number];
        strand.last_reader = strand.last_reader.max(reader);
        for (old, new) in strand.needed.iter_mut().zip(needed) {
            *old =
                old.as_ref().zip(new.as_ref()).map(|(old, new)| block::hull(old, new)).or(old.take()).or(new);
        }
        Some(number)
    }

    /// Widens a strand until its pieces make all of the tensor, in order along one axis, which it gives.
    fn cover(&mut self, strand: usize) -> Option<usize> {
        let Strand { tensor, needed, .. } = &mut self.strands[strand];
        let whole = self.sketch.graph[*tensor].shape().whole_box();
        let axis = block::differing_axis(needed[0].as_ref()?, &whole)?;
        let mut covered = 0..0;
        for (piece, block) in needed.iter_mut().enumerate() {
            let read = block.as_ref().map_or(covered.end..covered.end, |block| block[axis].clone());
            (read.start >= covered.start).then_some(())?;
            let end =
                if piece + 1 == self.seed.pieces() { whole[axis].end } else { read.end.max(covered.end) };
            covered = read.start.min(covered.end)..end;
            *block = (!covered.is_empty()).then(|| block::with_range(&whole, axis, covered.clone()));
        }
        Some(axis)
    }
}

/// What a piece can take over from the one before it, with the axis, and what is left for it to make.
fn carry(before: Option<&Block>, now: &Block) -> (Option<(Block, usize)>, Option<Block>) {
    let axis = before.and_then(|before| {
        if before == now { (!now.is_empty()).then_some(0) } else { block::differing_axis(before, now) }
    });
    match before.zip(axis).filter(|&(before, axis)| before[axis].contains(&now[axis].start)) {
        None => (None, Some(now.clone())),
        Some((before, axis)) => {
            let Range { start, end } = now[axis];
            let middle = before[axis].end.min(end);
            let fresh = (middle < end).then(|| block::with_range(now, axis, middle..end));
            (Some((block::with_range(now, axis, start..middle), axis)), fresh)
        }
    }
}
