//! Where each buffer lies in the arena.

use std::ops::{ControlFlow, Range};

use ir_core::TensorId;
use memplan::pack;
use ops::Graph;
use rustc_hash::FxHashMap;
use transforms::{Allocation, LiveSegment, State, Storage};

use super::{Lender, Plan};
use crate::Error;

/// A cache line, and the widest vector.
const ALIGNMENT: u64 = 64;
/// Some milliseconds of search, which only a packing that is not yet at its lower bound uses.
const PACKING_WORK: u64 = 5_000_000;
/// Each try costs more with more buffers. So a packing that still wastes over one part in so many gets this for each.
const WASTED: u64 = 64;
const WORK_PER_BUFFER: u64 = 40_000;

/// A stretch of the arena, for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it lies, counted from the end of any [learned](Plan::learned_bytes) states.
    pub bytes: Range<usize>,
    /// When it is needed. Moment 0 is before the first step, step `i` runs at moment `i + 1`, and one more
    /// moment follows the last step.
    pub live_range: Range<usize>,
    /// What it needs of those bytes, in turn. Other buffers may have the rest.
    pub segments: Vec<LiveSegment>,
    /// The inputs and step results that it holds, each with the moment when it is made. None for scratch.
    pub tensors: Vec<(usize, TensorId)>,
    /// Why the first of them needed memory of its own, for people. `None` for an input or scratch.
    pub reason: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Arena {
    pub(crate) bytes: usize,
    /// How many of those are its own. The rest are learned states, or stand for what is lent to a body.
    pub(crate) own_bytes: usize,
    /// The learned states, by their inputs. They come first and in order, so that they lie alike in several plans.
    learned: FxHashMap<TensorId, Range<usize>>,
    learned_bytes: usize,
    /// Where each loan stands, in order.
    pub(crate) loans: Vec<(Range<usize>, Lender)>,
    pub(crate) buffers: Vec<Buffer>,
    /// The number of each buffer, by the tensor that names it.
    named: FxHashMap<TensorId, usize>,
    /// The number of each step's scratch.
    pub(super) scratch: Vec<Option<usize>>,
}

impl Arena {
    pub(super) fn pack(
        graph: &Graph,
        storage: &Storage,
        states: &[State],
        loans: &[(TensorId, Lender)],
    ) -> Result<Self, Error> {
        let allocations = storage.allocations();
        let mut arena = Self { scratch: vec![None; storage.steps().len()], ..Self::default() };
        for (number, allocation) in allocations.iter().enumerate() {
            match allocation.buffer {
                Some(buffer) => _ = arena.named.insert(buffer, number),
                None => arena.scratch[allocation.live_range.start - 1] = Some(number),
            }
        }
        let lent: FxHashMap<_, _> =
            loans.iter().filter_map(|(buffer, lender)| Some((*arena.named.get(buffer)?, *lender))).collect();
        // States come first and in order, so that they lie alike in plans for other shapes.
        let mut requests: Vec<_> = allocations.iter().map(request).collect();
        let mut end: u64 = 0;
        let carried = states.iter().filter_map(|state| arena.named.get(&state.input));
        for &state in carried.filter(|state| !lent.contains_key(state)) {
            requests[state] = request(&allocations[state]).pinned(end);
            end = end.saturating_add((allocations[state].bytes as u64).next_multiple_of(ALIGNMENT));
        }
        lent.keys().for_each(|&number| requests[number] = pack::Buffer::new(0..1, 0));
        let packing = search(&requests)?;
        let too_large = || kernels::Error::OutOfMemory(usize::MAX);
        arena.own_bytes = usize::try_from(packing.height()).map_err(|_| too_large())?;
        arena.bytes = arena.own_bytes;
        for (number, (allocation, &offset)) in allocations.iter().zip(packing.offsets()).enumerate() {
            let mut offset = offset as usize;
            if let Some(&lender) = lent.get(&number) {
                offset = arena.bytes.checked_next_multiple_of(ALIGNMENT as usize).ok_or_else(too_large)?;
                arena.bytes = offset.checked_add(allocation.bytes).ok_or_else(too_large)?;
                arena.loans.push((offset..arena.bytes, lender));
            }
            arena.buffers.push(Buffer {
                bytes: offset..offset + allocation.bytes,
                live_range: allocation.live_range.clone(),
                segments: allocation.segments.iter().map(|stretch| stretch.shifted(offset)).collect(),
                tensors: allocation.tensors.clone(),
                reason: allocation.tensors.first().and_then(|&(_, first)| storage.why_unshared(graph, first)),
            });
        }
        for state in states.iter().filter(|state| state.is_learned) {
            let (start, bytes) = (arena.learned_bytes, graph[state.input].ty().byte_len());
            let room = bytes.next_multiple_of(ALIGNMENT as usize);
            arena.bytes = arena.bytes.checked_add(room).ok_or_else(too_large)?;
            arena.learned.insert(state.input, start..start + bytes);
            arena.learned_bytes += room;
        }
        Ok(arena)
    }

    fn bytes_of(&self, number: usize) -> Range<usize> {
        let bytes = &self.buffers[number].bytes;
        self.learned_bytes + bytes.start..self.learned_bytes + bytes.end
    }

    pub(crate) fn range_of(&self, buffer: TensorId) -> Option<Range<usize>> {
        self.named
            .get(&buffer)
            .map(|&number| self.bytes_of(number))
            .or_else(|| self.learned.get(&buffer).cloned())
    }

    pub(crate) fn scratch_of(&self, step: usize) -> Range<usize> {
        self.scratch[step].map_or(0..0, |number| self.bytes_of(number))
    }
}

impl Plan {
    /// How many of the [arena's](Self::arena_bytes) first bytes hold [learned](State::is_learned) states. Like all
    /// weights, they count towards no budget.
    pub fn learned_bytes(&self) -> usize {
        self.arena.learned_bytes
    }
}

fn search(requests: &[pack::Buffer]) -> Result<pack::Packing, pack::PackError> {
    let options =
        pack::Options::default().work_limit(PACKING_WORK.max(WORK_PER_BUFFER * requests.len() as u64));
    pack::pack_with(requests, &options, |progress| {
        let is_tight = progress.height.saturating_sub(progress.lower_bound) <= progress.height / WASTED;
        if is_tight && progress.work >= PACKING_WORK {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
}

fn request(allocation: &Allocation) -> pack::Buffer {
    let times = |live_range: &Range<usize>| live_range.start as i64..live_range.end as i64;
    let whole = pack::Buffer::new(times(&allocation.live_range), allocation.bytes as u64).aligned(ALIGNMENT);
    let partial = allocation.segments.iter().filter(|stretch| stretch.bytes.len() < allocation.bytes);
    partial.fold(whole, |buffer, LiveSegment { live_range, bytes, .. }| {
        buffer.with_window(times(live_range), bytes.start as u64..bytes.end as u64)
    })
}
