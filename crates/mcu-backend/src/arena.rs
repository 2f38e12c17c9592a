//! An offset in the arena for each piece.

use std::ops::Range;

use memplan::pack::{Buffer, Options, pack};

use crate::calls::{Access, Calls, Tensor};
use crate::error::{Error, wrong_plan};
use crate::schedule::live_ranges;

/// An order of the calls, and where their pieces lie.
pub(crate) struct Arena {
    pub(crate) order: Vec<usize>,
    pub(crate) offsets: Vec<usize>,
    pub(crate) live_ranges: Vec<Range<usize>>,
    pub(crate) bytes: usize,
    pub(crate) alignment: usize,
}

fn times(points: &Range<usize>) -> Range<i64> {
    points.start as i64..points.end as i64
}

/// Whole words are quicker to load, but only elements need their alignment.
fn aligned(buffer: Buffer, tensor: &Tensor, bytes: usize) -> Buffer {
    buffer.aligned(tensor.ty.dtype.size().max(if bytes.is_multiple_of(4) { 4 } else { 1 }) as u64)
}

/// One buffer for all the pieces of a tensor. At each time it holds only from the first that is live to the last.
fn side_by_side(tensor: &Tensor, live_ranges: &[Range<usize>]) -> Buffer {
    let mut points = Vec::from_iter(
        tensor.pieces().flat_map(|(piece, _)| [live_ranges[piece].start, live_ranges[piece].end]),
    );
    points.sort_unstable();
    points.dedup();
    let size = tensor.ty.byte_len();
    let whole =
        aligned(Buffer::new(times(&(points[0]..points[points.len() - 1])), size as u64), tensor, size);
    points.windows(2).fold(whole, |buffer, ends| {
        let live = tensor
            .pieces()
            .filter(|(piece, _)| live_ranges[*piece].contains(&ends[0]))
            .map(|(_, bytes)| bytes);
        match live.reduce(|first, last| first.start..last.end).unwrap_or_default() {
            held if held.len() == size => buffer,
            held => buffer.with_window(times(&(ends[0]..ends[1])), held.start as u64..held.end as u64),
        }
    })
}

impl Arena {
    /// With `keeps_whole`, every tensor is contiguous and wholly live from its first call to its last.
    pub(crate) fn new(
        all: &Calls,
        order: Vec<usize>,
        keeps_whole: bool,
        work_limit: u64,
    ) -> Result<Self, Error> {
        let mut live_ranges = live_ranges(all, &order);
        // For each piece, its buffer and its place in that.
        let (mut buffers, mut places) = (Vec::new(), Vec::new());
        for tensor in all.tensors.iter().filter(|tensor| tensor.ty.byte_len() > 0) {
            if keeps_whole {
                let own = &mut live_ranges[tensor.first_piece..][..tensor.cuts.len() - 1];
                let hull = own.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                own.fill(hull.unwrap_or_default());
            }
            if keeps_whole || tensor.is_contiguous {
                places.extend(tensor.pieces().map(|(_, bytes)| (buffers.len(), bytes.start)));
                buffers.push(side_by_side(tensor, &live_ranges));
                continue;
            }
            for (piece, bytes) in tensor.pieces() {
                places.push((buffers.len(), 0));
                buffers.push(aligned(
                    Buffer::new(times(&live_ranges[piece]), bytes.len() as u64),
                    tensor,
                    bytes.len(),
                ));
            }
        }
        let packing = pack(&buffers, &Options::default().work_limit(work_limit)).map_err(wrong_plan)?;
        let offsets =
            places.into_iter().map(|(buffer, start)| packing.offsets()[buffer] as usize + start).collect();
        let alignment = all.tensors.iter().map(|tensor| tensor.ty.dtype.size()).fold(4, usize::max);
        Ok(Self {
            order,
            offsets,
            live_ranges,
            bytes: (packing.height() as usize).next_multiple_of(alignment),
            alignment,
        })
    }

    /// Where a byte of a tensor lies.
    pub(crate) fn offset(&self, tensor: &Tensor, byte: usize) -> usize {
        let within = byte..(byte + 1).min(tensor.ty.byte_len());
        tensor.pieces_in(&within).next().map_or(0, |(piece, bytes)| self.offsets[piece] + byte - bytes.start)
    }

    /// What a kernel is given for an operand.
    pub(crate) fn address(&self, all: &Calls, access: &Access) -> mcu_kernels::Address {
        match *access {
            Access::Arena { tensor, first, .. } => self.offset(&all.tensors[tensor], first) as _,
            Access::Constant(offset) => (self.bytes + offset) as _,
            Access::Absent => mcu_kernels::task::PADDING,
        }
    }
}
