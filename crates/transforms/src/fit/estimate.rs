//! The memory and the time that a chain would take, judged from its first two pieces.

use ir_core::{DType, TensorId, TensorType};
use ops::{OpKind, Signature};

use super::CostModel;
use super::block::{self, Block};
use super::chain::{Chain, Direction, Job, Turn};
use super::emit::leading_addends;
use super::sketch::{Sketch, rearranges};

/// The pieces that an estimate looks at. The first is often the largest, and the second stands for the rest.
pub(super) const SAMPLED_PIECES: usize = 2;

/// What a chain takes, wherever in a sketch it lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cost {
    /// The time that it adds.
    pub(super) cycles: u64,
    /// The new bytes that its results take, and how many of those its inputs give back in time.
    results: usize,
    released: usize,
    /// What the pieces need besides the chain's inputs and results. It only grows with the chain.
    pub(super) transient: usize,
}

impl Cost {
    /// The most bytes that are alive while the chain runs from one unit to another.
    pub(super) fn peak(&self, sketch: &Sketch, first: usize, last: usize) -> usize {
        let at_either_end = (sketch.between[first] + self.results).saturating_sub(self.released);
        at_either_end.max(sketch.between[last + 1]) + self.transient + sketch.units[last].reserved
    }
}

/// What is known of a chain's cost so far. It is kept up to date as the chain grows.
#[derive(Debug, Default)]
pub(super) struct Estimate {
    cycles: u64,
    counted_jobs: usize,
    /// The bytes of pieces that are alive during each unit, from the last backwards.
    pieces_alive: Vec<usize>,
    carried: usize,
    /// The bytes of its results, and those of them that are not needed until their piece is made.
    results: usize,
    gradual_results: usize,
}

impl Estimate {
    /// Counts the jobs that the chain has gained.
    pub(super) fn update(&mut self, chain: &Chain<'_>, clock: &dyn CostModel) {
        let (sketch, last) = (chain.sketch, chain.seed.unit);
        self.pieces_alive.push(sketch.units[chain.first].scratch);
        let jobs = &chain.jobs[self.counted_jobs..];
        self.counted_jobs = chain.jobs.len();
        let mut copies = Vec::new();
        for job in jobs {
            let strand = &chain.strands[job.strand];
            let tensor = &sketch.graph[strand.tensor];
            let bytes = |block: &Block| block::count(block) * tensor.dtype().size();
            let piece = strand.needed.iter().flatten().map(bytes).max().unwrap_or(0);
            let carried = job.turns.iter().filter_map(|turn| Some(bytes(&turn.carried.as_ref()?.0))).max();
            // The parts of a concatenation were mostly made for other readers, and must be copied in.
            let gathers = matches!(sketch.graph[job.op].op().kind(), OpKind::Concat(_) | OpKind::Pad(_));
            let is_apart =
                if job.joined.is_some() { carried.is_some() } else { sketch.bytes(strand.tensor) > 0 };
            if is_apart || gathers {
                self.pieces_alive[last - strand.last_reader..].iter_mut().for_each(|alive| *alive += piece);
            }
            self.carried += carried.unwrap_or(0);
            copies.extend(carried.into_iter().flat_map(|bytes| [bytes; 2]));
            copies.extend((gathers || (is_apart && job.joined.is_some())).then_some(piece));
            if let Some(direction) = job.joined {
                self.results += tensor.ty().byte_len();
                copies.extend((direction == Direction::Terms).then_some(piece / 2));
                self.gradual_results += spared(chain, job.strand);
            }
        }
        let copying: u64 = copies.into_iter().map(|bytes| copy_cycles(clock, bytes)).sum();
        self.cycles += copying * chain.seed.pieces() as u64 + added_cycles(chain, jobs, clock);
    }

    /// The cost of the chain as it is now.
    pub(super) fn cost(&self, chain: &Chain<'_>) -> Cost {
        let (sketch, last) = (chain.sketch, chain.seed.unit);
        let dies = |tensor: TensorId| sketch.last_needed(tensor) <= Some(last);
        let is_input = |tensor: TensorId| sketch.made(tensor) < Some(chain.first) && dies(tensor);
        let used_up = (0..chain.strands.len()).filter(|&strand| is_input(chain.strands[strand].tensor));
        let released: usize = used_up.map(|strand| spared(chain, strand)).sum();
        // A sum can be gathered in the place of something that is added to it.
        let is_reused = |&(_, addend): &(_, TensorId)| {
            dies(addend) && !chain.reads(addend) && sketch.bytes(addend) >= self.results
        };
        let reused = if leading_addends(chain).iter().any(is_reused) { self.results } else { 0 };
        Cost {
            cycles: self.cycles,
            results: self.results - reused,
            released: self.gradual_results.min(released),
            transient: self.carried + self.pieces_alive.iter().max().unwrap_or(&0),
        }
    }
}

/// The bytes of a strand's tensor that lie beyond its first piece, and so need not be held meanwhile.
fn spared(chain: &Chain<'_>, strand: usize) -> usize {
    let strand = &chain.strands[strand];
    let beyond = || {
        let whole = chain.sketch.fates[strand.tensor.index()].layout.as_ref()?;
        let mut axes = strand.needed[0].as_ref()?.iter().enumerate();
        let piece =
            axes.try_fold(whole.clone(), |layout, (axis, range)| layout.sliced(axis, range.clone().into()))?;
        let share = piece.span().len() as f64 / whole.span().len() as f64;
        Some((chain.sketch.graph[strand.tensor].ty().byte_len() as f64 * (1.0 - share)) as usize)
    };
    beyond().unwrap_or(0)
}

pub(super) fn copy_cycles(clock: &dyn CostModel, bytes: usize) -> u64 {
    let (copy, ty) = (ops::View::Copy.into(), TensorType::new(DType::U8, [bytes]));
    Signature::infer(&ops::View::Copy, [&ty]).map_or(0, |signature| clock.cycles(&copy, &signature))
}

/// How much longer the chain's first unit takes in pieces than whole.
fn added_cycles(chain: &Chain<'_>, jobs: &[Job], clock: &dyn CostModel) -> u64 {
    let (graph, lead, seed) = (&chain.sketch.graph, chain.sketch.units[chain.first].lead, chain.seed);
    let Some(whole) = Signature::of(graph, lead).ok().filter(|_| !rearranges(graph, lead)) else { return 0 };
    let cycles = |turn: &Turn| {
        let (_, piece) = turn.made.as_ref()?;
        let types = piece.input_types(&whole);
        Some(clock.cycles(&piece.op, &Signature::infer(&*piece.op, &types).ok()?) as f64)
    };
    let later_pieces = (seed.len - seed.step) as f64 / seed.range(1).len() as f64;
    let in_pieces = jobs.iter().filter(|job| job.op == lead).map(|job| {
        cycles(&job.turns[0]).unwrap_or(0.0) + later_pieces * cycles(&job.turns[1]).unwrap_or(0.0)
    });
    let least = copy_cycles(clock, 0) * (seed.pieces() as u64 - 1);
    (in_pieces.sum::<f64>() as u64).saturating_sub(clock.cycles(graph[lead].op(), &whole)).max(least)
}
