//! When each buffer is needed, and where it lies in the arena.

use std::ops::Range;

use ir_core::TensorId;
use memplan::pack;
use ops::Graph;
use rustc_hash::FxHashMap;
use transforms::{State, Storage};

use super::Step;
use crate::Error;

/// A cache line, and the widest vector.
const ALIGNMENT: u64 = 64;
/// Some milliseconds of search, which only a packing that is not yet at its lower bound uses.
const PACKING_WORK: u64 = 5_000_000;

/// A stretch of the arena, for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it lies.
    pub bytes: Range<usize>,
    /// When it is needed. Moment 0 is before the first step, step `i` runs at moment `i + 1`, and one more
    /// moment follows the last step.
    pub moments: Range<usize>,
    /// The inputs and step results that it holds, each with the moment when it is made. None for scratch.
    pub tensors: Vec<(usize, TensorId)>,
    /// Why the first of them needed memory of its own, for people. `None` for an input or scratch.
    pub reason: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Arena {
    pub(crate) bytes: usize,
    pub(crate) buffers: Vec<Buffer>,
    /// The number of each buffer, by the tensor that names it.
    named: FxHashMap<TensorId, usize>,
    /// The number of each step's scratch.
    scratch: Vec<Option<usize>>,
}

impl Arena {
    pub(super) fn pack(
        graph: &Graph,
        storage: &Storage,
        steps: &[Step],
        states: &[State],
    ) -> Result<Self, Error> {
        let mut arena = Self::default();
        let mut uses: Vec<_> = graph.inputs().iter().map(|&input| (0, input, true)).collect();
        for (moment, node) in (1..).zip(steps.iter().map(|step| &graph[step.op])) {
            uses.extend(node.inputs().iter().map(|&input| (moment, input, false)));
            uses.extend(node.outputs().iter().map(|&output| (moment, output, true)));
        }
        uses.extend(graph.outputs().iter().map(|output| (steps.len() + 1, output.tensor, false)));
        for (moment, tensor, is_made) in uses {
            let Some(home) = storage.home(tensor) else { continue };
            let number = match arena.named.get(&home.buffer) {
                Some(&number) => number,
                None => arena.add(graph[home.buffer].ty().byte_len(), moment),
            };
            arena.named.insert(home.buffer, number);
            arena.buffers[number].moments.end = moment + 1;
            arena.buffers[number].tensors.extend(is_made.then_some((moment, tensor)));
        }
        for (moment, bytes) in (1..).zip(steps.iter().map(|step| step.lowered.scratch_bytes())) {
            let number = (bytes > 0).then(|| arena.add(bytes, moment));
            arena.scratch.push(number);
        }
        for buffer in &mut arena.buffers {
            buffer.reason = buffer.tensors.first().and_then(|&(_, first)| storage.why_unshared(graph, first));
        }
        let states: Vec<_> =
            states.iter().filter_map(|state| arena.named.get(&state.input).copied()).collect();
        arena.place(&states)
    }

    fn add(&mut self, bytes: usize, moment: usize) -> usize {
        self.buffers.push(Buffer {
            bytes: 0..bytes,
            moments: moment..moment + 1,
            tensors: Vec::new(),
            reason: None,
        });
        self.buffers.len() - 1
    }

    /// States come first and in order, so that they lie alike in plans for other shapes.
    fn place(mut self, states: &[usize]) -> Result<Self, Error> {
        let request = |buffer: &Buffer| {
            let moments = buffer.moments.start as i64..buffer.moments.end as i64;
            pack::Buffer::new(moments, buffer.bytes.len() as u64).aligned(ALIGNMENT)
        };
        let mut requests: Vec<_> = self.buffers.iter().map(request).collect();
        let mut end: u64 = 0;
        for &state in states {
            requests[state] = request(&self.buffers[state]).pinned(end);
            end = end.saturating_add((self.buffers[state].bytes.len() as u64).next_multiple_of(ALIGNMENT));
        }
        let packing = pack::pack(&requests, &pack::Options::default().work_limit(PACKING_WORK))?;
        self.bytes =
            usize::try_from(packing.height()).map_err(|_| kernels::Error::OutOfMemory(usize::MAX))?;
        for (buffer, &offset) in self.buffers.iter_mut().zip(packing.offsets()) {
            buffer.bytes = offset as usize..offset as usize + buffer.bytes.len();
        }
        Ok(self)
    }

    pub(crate) fn range_of(&self, buffer: TensorId) -> Option<Range<usize>> {
        Some(self.buffers[*self.named.get(&buffer)?].bytes.clone())
    }

    pub(crate) fn scratch_of(&self, step: usize) -> Range<usize> {
        self.scratch[step].map_or(0..0, |number| self.buffers[number].bytes.clone())
    }
}
