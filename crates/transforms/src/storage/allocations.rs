//! The live range of each buffer, and which of its bytes are live when.

use std::ops::Range;

use ir_core::{OpId, TensorId};
use ops::{Graph, InPlace, OpKind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use topocons::LiveBytes;

use super::assignment::BufferAssignment;

/// A buffer counts as wholly live throughout, unless at some point over 1/N of it is dead.
const LEAST_DEAD_SHARE: usize = 8;

/// Bytes that are live over a range of program points.
///
/// Point 0 is before the first step, step `i` runs at point `i + 1`, and one more point follows the last step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveSegment {
    /// The bytes.
    pub bytes: Range<usize>,
    /// The program points.
    pub live_range: Range<usize>,
}

impl LiveSegment {
    /// These bytes at these points.
    pub fn new(bytes: Range<usize>, live_range: Range<usize>) -> Self {
        Self { bytes, live_range }
    }

    /// The same, `offset` bytes further on.
    #[must_use]
    pub fn shifted(&self, offset: usize) -> Self {
        let bytes = self.bytes.start.saturating_add(offset)..self.bytes.end.saturating_add(offset);
        Self { bytes, live_range: self.live_range.clone() }
    }

    /// How many bytes of a buffer with these segments are live at a program point.
    pub fn live_bytes_at(segments: &[Self], point: usize) -> usize {
        segments
            .iter()
            .find(|segment| segment.live_range.contains(&point))
            .map_or(0, |segment| segment.bytes.len())
    }
}

/// A buffer or a step's scratch, which a packer must find an offset for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// The [`TensorLocation::buffer`](crate::TensorLocation::buffer) that it is. `None` for scratch.
    pub buffer: Option<TensorId>,
    /// Its size.
    pub bytes: usize,
    /// The [program points](LiveSegment) from its first write to its last read.
    pub live_range: Range<usize>,
    /// Which of its bytes are live over each part of that range. Only some are while it is written or read tile by
    /// tile, so a result can grow into the space that its input frees.
    pub segments: Vec<LiveSegment>,
    /// The inputs and step results that it holds, each with the point at which it is written.
    pub tensors: Vec<(usize, TensorId)>,
}

impl Allocation {
    /// The live bytes of some allocations at each point of a plan with so many steps.
    pub(crate) fn live_bytes<'a>(allocations: impl IntoIterator<Item = &'a Self>, steps: usize) -> LiveBytes {
        let segments = allocations.into_iter().flat_map(|allocation| &allocation.segments);
        LiveBytes::new(steps + 2, segments.map(|segment| (segment.live_range.clone(), segment.bytes.len())))
    }

    /// The tensors that have each filled a new part of it by some point.
    pub(super) fn parts(&self, graph: &Graph, point: usize) -> impl Iterator<Item = TensorId> {
        let is_in_place =
            |tensor: TensorId| graph[tensor].producer().is_some_and(|op| graph[op].op().in_place().is_some());
        let written = self.tensors.iter().take_while(move |&&(written, _)| written <= point);
        written.map(|&(_, tensor)| tensor).filter(move |&tensor| !is_in_place(tensor))
    }

    /// The bytes that are reserved at a point for parts that are written later.
    pub(crate) fn unfilled_at(&self, graph: &Graph, point: usize) -> usize {
        let filled = self.parts(graph, point).map(|tensor| graph[tensor].ty().byte_len()).sum();
        self.live_bytes_at(point).saturating_sub(filled)
    }

    pub(crate) fn live_bytes_at(&self, point: usize) -> usize {
        LiveSegment::live_bytes_at(&self.segments, point)
    }
}

/// The steps of a plan, and the memory that they need.
#[derive(Clone, Debug)]
pub(super) struct Allocations {
    pub(super) steps: Vec<OpId>,
    pub(super) list: Vec<Allocation>,
    pub(super) live_bytes: LiveBytes,
}

struct Access {
    point: usize,
    tensor: TensorId,
    bytes: Range<usize>,
    writes: bool,
}

impl Allocations {
    /// The buffers in `external` get no allocation.
    pub(super) fn new(
        graph: &Graph,
        assignment: &BufferAssignment,
        external: &FxHashSet<TensorId>,
        order: &[OpId],
        scratch: &FxHashMap<OpId, usize>,
    ) -> Self {
        let (mut numbers, mut buffers) = (FxHashMap::default(), Vec::new());
        let mut record = |point, tensor, writes| {
            let Some(location) = assignment.get(tensor).filter(|at| !external.contains(&at.buffer)) else {
                return;
            };
            let number = *numbers.entry(location.buffer).or_insert_with(|| {
                buffers.push((location.buffer, Vec::new()));
                buffers.len() - 1
            });
            let (span, size) = (location.layout.span(), graph[tensor].dtype().size());
            buffers[number].1.push(Access {
                point,
                tensor,
                bytes: span.start * size..span.end * size,
                writes,
            });
        };
        let mut steps = Vec::new();
        graph.inputs().iter().for_each(|&input| record(0, input, true));
        for &op in order {
            let node = &graph[op];
            let is_step = node.op().in_place() != Some(InPlace::View);
            steps.extend(is_step.then_some(op));
            // A concatenation does no work, but all its parts must be intact where it is scheduled.
            if is_step || matches!(node.op().kind(), OpKind::Concat(_)) {
                node.inputs().iter().for_each(|&input| record(steps.len(), input, false));
            }
            node.outputs().iter().filter(|_| is_step).for_each(|&output| record(steps.len(), output, true));
        }
        graph.outputs().iter().for_each(|output| record(steps.len() + 1, output.tensor, false));

        let mut list: Vec<_> =
            buffers.iter().map(|(buffer, accesses)| allocation(graph, *buffer, accesses)).collect();
        for (point, bytes) in (1..).zip(steps.iter().map(|op| scratch[op])).filter(|&(_, bytes)| bytes > 0) {
            let live_range = point..point + 1;
            let segments = vec![LiveSegment { bytes: 0..bytes, live_range: live_range.clone() }];
            list.push(Allocation { buffer: None, bytes, live_range, segments, tensors: Vec::new() });
        }
        Self { live_bytes: Allocation::live_bytes(&list, steps.len()), steps, list }
    }
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// A byte is live if it is within the span written so far, and within the span that is still to be accessed.
fn allocation(graph: &Graph, buffer: TensorId, accesses: &[Access]) -> Allocation {
    let groups: Vec<_> = accesses.chunk_by(|a, b| a.point == b.point).collect();
    let mut ahead = vec![0..0; groups.len() + 1];
    for (index, group) in groups.iter().enumerate().rev() {
        ahead[index] = group.iter().fold(ahead[index + 1].clone(), |all, access| hull(&all, &access.bytes));
    }
    let (mut written, mut segments) = (0..0, Vec::<LiveSegment>::new());
    for (index, group) in groups.iter().enumerate() {
        let writes = group.iter().filter(|access| access.writes);
        written = writes.fold(written, |all, access| hull(&all, &access.bytes));
        let point = group[0].point;
        let idle = point + 1..groups.get(index + 1).map_or(point, |next| next[0].point);
        for (live_range, ahead) in [(point..point + 1, &ahead[index]), (idle, &ahead[index + 1])] {
            let start = written.start.max(ahead.start);
            let bytes = start..written.end.min(ahead.end).max(start);
            match segments.last_mut() {
                _ if live_range.is_empty() => {}
                Some(last) if last.bytes == bytes => last.live_range.end = live_range.end,
                _ => segments.push(LiveSegment { bytes, live_range }),
            }
        }
    }
    let bytes = graph[buffer].ty().byte_len();
    let live_range = segments[0].live_range.start..segments[segments.len() - 1].live_range.end;
    if segments.iter().all(|segment| segment.bytes.len() >= bytes - bytes / LEAST_DEAD_SHARE) {
        segments = vec![LiveSegment { bytes: 0..bytes, live_range: live_range.clone() }];
    }
    let tensors = accesses.iter().filter(|access| access.writes).map(|access| (access.point, access.tensor));
    Allocation { buffer: Some(buffer), bytes, live_range, segments, tensors: tensors.collect() }
}
