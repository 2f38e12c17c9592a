//! Buffer assignment: an offset in the arena for each buffer and for each step's scratch.

use std::ops::{ControlFlow, Range};

use ir_core::TensorId;
use memplan::pack;
use ops::Graph;
use rustc_hash::FxHashMap;
use transforms::{Allocation, LiveSegment, State, Storage};

use crate::Error;

/// A cache line, and the widest vector.
const ALIGNMENT: u64 = 64;
/// Some milliseconds of search, which only a packing that is not yet at its lower bound uses.
const PACKING_WORK: u64 = 5_000_000;
/// A packing that wastes more than one part in this many may search on.
const WASTED: u64 = 64;
/// How long it may, since each try costs more with more buffers.
const WORK_PER_BUFFER: u64 = 40_000;

/// Where a buffer starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BufferLocation {
    /// At this byte of its graph's arena.
    Offset(usize),
    /// In a body: at this input of the branch or loop.
    OuterInput(usize),
    /// In a body: at this output of the branch or loop.
    OuterOutput(usize),
}

#[derive(Debug)]
pub(crate) struct Arena {
    /// The size that a budget limits.
    pub(crate) bytes: usize,
    /// The learned states come before those bytes, in order, so that they lie alike in several plans.
    pub(crate) learned_bytes: usize,
    /// The offset of each of the storage's allocations, counted from the end of the learned states.
    pub(crate) offsets: Vec<usize>,
    /// By the tensor that names each buffer.
    pub(crate) buffers: FxHashMap<TensorId, BufferLocation>,
    /// The bytes of each step's scratch.
    pub(crate) scratch: Vec<Range<usize>>,
}

impl Arena {
    /// `external` lists the buffers of a body that are operands of its branch or loop. They take no room here.
    pub(crate) fn assign(
        graph: &Graph,
        storage: &Storage,
        states: &[State],
        external: &[(TensorId, BufferLocation)],
    ) -> Result<Self, Error> {
        let too_large = || kernels::Error::OutOfMemory(usize::MAX);
        let (mut buffers, mut learned_bytes) = (FxHashMap::from_iter(external.iter().copied()), 0usize);
        for state in states.iter().filter(|state| state.is_learned) {
            buffers.insert(state.input, BufferLocation::Offset(learned_bytes));
            let room = graph[state.input].ty().byte_len().next_multiple_of(ALIGNMENT as usize);
            learned_bytes = learned_bytes.checked_add(room).ok_or_else(too_large)?;
        }

        let allocations = storage.allocations();
        let is_external =
            |allocation: &Allocation| allocation.buffer.is_some_and(|buffer| buffers.contains_key(&buffer));
        let mut requests: Vec<_> = allocations
            .iter()
            .map(|own| if is_external(own) { pack::Buffer::new(0..1, 0) } else { request(own) })
            .collect();
        // Other states come next and in order, so that they lie alike in plans for other shapes.
        let numbers: FxHashMap<_, _> =
            (0..).zip(allocations).filter_map(|(number, own)| Some((own.buffer?, number))).collect();
        let mut end: u64 = 0;
        for &state in states.iter().filter_map(|state| numbers.get(&state.input)) {
            let allocation: &Allocation = &allocations[state];
            if !is_external(allocation) {
                requests[state] = request(allocation).pinned(end);
                end = end.saturating_add((allocation.bytes as u64).next_multiple_of(ALIGNMENT));
            }
        }
        let packing = search(&requests)?;
        let bytes =
            usize::try_from(packing.height()).ok().filter(|bytes| bytes.checked_add(learned_bytes).is_some());
        let bytes = bytes.ok_or_else(too_large)?;

        let offsets: Vec<_> = packing.offsets().iter().map(|&offset| offset as usize).collect();
        let mut scratch = vec![0..0; storage.steps().len()];
        for (allocation, offset) in allocations.iter().zip(&offsets) {
            let start = learned_bytes + offset;
            match allocation.buffer {
                Some(buffer) => _ = buffers.entry(buffer).or_insert(BufferLocation::Offset(start)),
                None => scratch[allocation.live_range.start - 1] = start..start + allocation.bytes,
            }
        }
        Ok(Self { bytes, learned_bytes, offsets, buffers, scratch })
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
    let partial = allocation.segments.iter().filter(|segment| segment.bytes.len() < allocation.bytes);
    partial.fold(whole, |buffer, LiveSegment { live_range, bytes, .. }| {
        buffer.with_window(times(live_range), bytes.start as u64..bytes.end as u64)
    })
}
