//! One address space for the arena and the weights, since a trace has only one.

use alloc::vec::Vec;

use checker::Place;

use crate::error::{bad_program, ensure};
use crate::{BufferView, Error, Memory, Program};

/// A multiple of every element's size.
const ALIGNMENT: usize = 8;

/// The arena starts at zero, and the weight segments follow it.
pub(super) struct Addresses<'a> {
    pub(super) program: &'a Program,
    segment_starts: Vec<usize>,
    pub(super) end: usize,
}

impl<'a> Addresses<'a> {
    pub(super) fn new(program: &'a Program) -> Result<Self, Error> {
        let (mut segment_starts, mut end) = (Vec::new(), program.arena_bytes);
        for segment in &program.weights {
            let bytes = end
                .checked_next_multiple_of(ALIGNMENT)
                .and_then(|start| Some(start..start.checked_add(segment.bytes)?));
            let bytes = bytes.ok_or_else(|| bad_program!("the weights are too large to address"))?;
            segment_starts.push(bytes.start);
            end = bytes.end;
        }
        Ok(Self { program, segment_starts, end })
    }

    /// The bytes of the arena that only scratch may use.
    pub(super) fn spare(&self) -> core::ops::Range<usize> {
        self.program.arena_bytes.saturating_sub(self.program.spare_bytes)..self.program.arena_bytes
    }

    /// Whether a view lies in a packed segment, where its strides do not say what is read.
    pub(super) fn is_packed(&self, view: &BufferView) -> bool {
        let Memory::Weight(segment) = view.memory else { return false };
        self.program.weights.get(segment).is_some_and(|segment| segment.format.is_some())
    }

    /// The place of a view, which must lie within its memory.
    pub(super) fn place(&self, view: &BufferView) -> Result<Place, Error> {
        let (start, len, memory) = match view.memory {
            Memory::Arena => (0, self.spare().start, "the arena"),
            Memory::Weight(segment) => {
                ensure!(segment < self.segment_starts.len(), "{view} is in a segment that does not exist");
                ensure!(!self.is_packed(view), "{view} is packed, so only a kernel can read it");
                (self.segment_starts[segment], self.program.weights[segment].bytes, "its segment")
            }
        };
        let bytes = view.bytes();
        ensure!(bytes.end <= len && bytes.end < usize::MAX, "{view} reaches outside {memory}");
        let offset = if bytes.is_empty() { 0 } else { start + view.offset };
        Ok(Place::strided(offset, view.dtype.size(), &view.dims(), &view.strides))
    }

    /// Whether two views have the same elements in the same order.
    pub(super) fn is_same_place(&self, a: &BufferView, b: &BufferView) -> Result<bool, Error> {
        Ok(self.place(a)?.has_order_of(&self.place(b)?))
    }
}
