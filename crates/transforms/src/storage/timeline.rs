//! Which bytes of each buffer are needed when.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{Graph, InPlace, OpKind};
use rustc_hash::FxHashMap;

use super::homes::Homes;

/// A buffer is simply held whole, unless at some moment it can spare one part in this many.
const LEAST_SPARED: usize = 8;

/// Some bytes, for a while.
///
/// Moment 0 is before the first step, step `i` runs at moment `i + 1`, and one more moment follows the last step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveSegment {
    /// Which.
    pub bytes: Range<usize>,
    /// When.
    pub live_range: Range<usize>,
}

impl LiveSegment {
    /// The same, `offset` bytes further on.
    #[must_use]
    pub fn shifted(&self, offset: usize) -> Self {
        let bytes = self.bytes.start.saturating_add(offset)..self.bytes.end.saturating_add(offset);
        Self { bytes, live_range: self.live_range.clone() }
    }

    /// How many bytes a buffer that holds these in turn needs at a moment.
    pub fn live_bytes_at(stretches: &[Self], moment: usize) -> usize {
        stretches.iter().find(|held| held.live_range.contains(&moment)).map_or(0, |held| held.bytes.len())
    }
}

/// A buffer or a step's scratch, which a packer must find a place for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// The [`Home::buffer`](super::Home::buffer) that it is. `None` for scratch.
    pub buffer: Option<TensorId>,
    /// Its size.
    pub bytes: usize,
    /// From its first write to its last read.
    pub live_range: Range<usize>,
    /// What it needs of its bytes, in turn, through all those moments. It is less than all while it is being
    /// filled or used up piece by piece, so that a result can grow into the place of its input.
    pub segments: Vec<LiveSegment>,
    /// The inputs and step results that it holds, each with the moment when it is made.
    pub tensors: Vec<(usize, TensorId)>,
}

impl Allocation {
    /// The bytes that some allocations need at each moment of a plan with so many steps.
    pub(crate) fn live_bytes<'a>(
        allocations: impl IntoIterator<Item = &'a Self>,
        steps: usize,
    ) -> Vec<usize> {
        let mut changes = vec![0i128; steps + 3];
        for stretch in allocations.into_iter().flat_map(|allocation| &allocation.segments) {
            changes[stretch.live_range.start] += stretch.bytes.len() as i128;
            changes[stretch.live_range.end] -= stretch.bytes.len() as i128;
        }
        let live_bytes = changes[..steps + 2].iter().scan(0, |live, change| {
            *live += change;
            Some(usize::try_from(*live).unwrap_or(usize::MAX))
        });
        live_bytes.collect()
    }

    /// The tensors that have each filled a new part of it by some moment.
    pub(super) fn parts(&self, graph: &Graph, moment: usize) -> impl Iterator<Item = TensorId> {
        let overwrites =
            |tensor: TensorId| graph[tensor].producer().is_some_and(|op| graph[op].op().in_place().is_some());
        let made = self.tensors.iter().take_while(move |&&(made, _)| made <= moment);
        made.map(|&(_, tensor)| tensor).filter(move |&tensor| !overwrites(tensor))
    }

    /// The bytes that it holds at a moment for parts that are yet to come.
    pub(crate) fn unfilled_at(&self, graph: &Graph, moment: usize) -> usize {
        let filled = self.parts(graph, moment).map(|tensor| graph[tensor].ty().byte_len()).sum();
        self.live_bytes_at(moment).saturating_sub(filled)
    }

    pub(crate) fn live_bytes_at(&self, moment: usize) -> usize {
        LiveSegment::live_bytes_at(&self.segments, moment)
    }
}

/// The steps of a plan, and the memory that they need.
#[derive(Clone, Debug)]
pub(super) struct Timeline {
    pub(super) steps: Vec<OpId>,
    pub(super) allocations: Vec<Allocation>,
    pub(super) live_bytes: Vec<usize>,
}

struct Access {
    moment: usize,
    tensor: TensorId,
    bytes: Range<usize>,
    writes: bool,
}

impl Timeline {
    pub(super) fn new(
        graph: &Graph,
        homes: &Homes,
        order: &[OpId],
        scratch: &FxHashMap<OpId, usize>,
    ) -> Self {
        let (mut numbers, mut buffers) = (FxHashMap::default(), Vec::new());
        let mut note = |moment, tensor, writes| {
            let Some(home) = homes.get(tensor) else { return };
            let number = *numbers.entry(home.buffer).or_insert_with(|| {
                buffers.push((home.buffer, Vec::new()));
                buffers.len() - 1
            });
            let (span, size) = (home.layout.span(), graph[tensor].dtype().size());
            buffers[number].1.push(Access {
                moment,
                tensor,
                bytes: span.start * size..span.end * size,
                writes,
            });
        };
        let mut steps = Vec::new();
        graph.inputs().iter().for_each(|&input| note(0, input, true));
        for &op in order {
            let node = &graph[op];
            let is_step = node.op().in_place() != Some(InPlace::View);
            steps.extend(is_step.then_some(op));
            // A concatenation comes into being only while all its parts are intact.
            if is_step || matches!(node.op().kind(), OpKind::Concat(_)) {
                node.inputs().iter().for_each(|&input| note(steps.len(), input, false));
            }
            node.outputs().iter().filter(|_| is_step).for_each(|&output| note(steps.len(), output, true));
        }
        graph.outputs().iter().for_each(|output| note(steps.len() + 1, output.tensor, false));

        let mut allocations: Vec<_> =
            buffers.iter().map(|(buffer, accesses)| reserve(graph, *buffer, accesses)).collect();
        for (moment, bytes) in (1..).zip(steps.iter().map(|op| scratch[op])).filter(|&(_, bytes)| bytes > 0) {
            let live_range = moment..moment + 1;
            let held = vec![LiveSegment { bytes: 0..bytes, live_range: live_range.clone() }];
            allocations.push(Allocation {
                buffer: None,
                bytes,
                live_range,
                segments: held,
                tensors: Vec::new(),
            });
        }

        Self { live_bytes: Allocation::live_bytes(&allocations, steps.len()), steps, allocations }
    }

    /// The first moment at which the most bytes are needed, and those bytes.
    pub(super) fn peak(&self) -> (usize, usize) {
        self.live_bytes.iter().copied().enumerate().rev().max_by_key(|&(_, bytes)| bytes).unwrap_or_default()
    }
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// At each moment a buffer needs the bytes that lie both among those written so far and among those still to be used.
fn reserve(graph: &Graph, buffer: TensorId, accesses: &[Access]) -> Allocation {
    let groups: Vec<_> = accesses.chunk_by(|a, b| a.moment == b.moment).collect();
    let mut ahead = vec![0..0; groups.len() + 1];
    for (index, group) in groups.iter().enumerate().rev() {
        ahead[index] = group.iter().fold(ahead[index + 1].clone(), |all, access| hull(&all, &access.bytes));
    }
    let (mut written, mut held) = (0..0, Vec::<LiveSegment>::new());
    for (index, group) in groups.iter().enumerate() {
        let writes = group.iter().filter(|access| access.writes);
        written = writes.fold(written, |all, access| hull(&all, &access.bytes));
        let moment = group[0].moment;
        let idle = moment + 1..groups.get(index + 1).map_or(moment, |next| next[0].moment);
        for (live_range, ahead) in [(moment..moment + 1, &ahead[index]), (idle, &ahead[index + 1])] {
            let start = written.start.max(ahead.start);
            let bytes = start..written.end.min(ahead.end).max(start);
            match held.last_mut() {
                _ if live_range.is_empty() => {}
                Some(last) if last.bytes == bytes => last.live_range.end = live_range.end,
                _ => held.push(LiveSegment { bytes, live_range }),
            }
        }
    }
    let bytes = graph[buffer].ty().byte_len();
    let live_range = held[0].live_range.start..held[held.len() - 1].live_range.end;
    if held.iter().all(|stretch| stretch.bytes.len() >= bytes - bytes / LEAST_SPARED) {
        held = vec![LiveSegment { bytes: 0..bytes, live_range: live_range.clone() }];
    }
    let tensors = accesses.iter().filter(|access| access.writes).map(|access| (access.moment, access.tensor));
    Allocation { buffer: Some(buffer), bytes, live_range, segments: held, tensors: tensors.collect() }
}
