//! A graph as calls of kernels, before they have an order and their operands have addresses.

use std::ops::Range;

use ir_core::TensorType;
use topocons::Lifetime;

/// A tensor in the arena, or a call's scratch. It is cut into pieces, each of which is live only while calls need it.
pub(crate) struct Tensor {
    /// Scratch has none.
    pub(crate) name: Option<String>,
    pub(crate) ty: TensorType,
    /// The byte at which each piece starts, and then its size.
    pub(crate) cuts: Vec<usize>,
    /// The number of its first piece among all.
    pub(crate) first_piece: usize,
    /// Whether its pieces must lie side by side, for the caller or for a call that reads several as one.
    pub(crate) is_contiguous: bool,
    pub(crate) lifetime: Lifetime,
}

impl Tensor {
    /// The number and the bytes of each piece that meets these bytes.
    pub(crate) fn pieces_in(
        &self,
        bytes: &Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + use<'_> {
        let first = self.cuts.partition_point(|&cut| cut <= bytes.start).saturating_sub(1);
        let end = if bytes.is_empty() { first } else { self.cuts.partition_point(|&cut| cut < bytes.end) };
        (first..end).map(|piece| (self.first_piece + piece, self.cuts[piece]..self.cuts[piece + 1]))
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.pieces_in(&(0..self.ty.byte_len()))
    }
}

/// An operand of a call.
#[derive(Clone)]
pub(crate) enum Access {
    /// `first` is where its first element is, which a negative stride puts inside the bytes.
    Arena {
        tensor: usize,
        first: usize,
        bytes: Range<usize>,
    },
    Constant(usize),
    /// Nothing that the kernel reads.
    Absent,
}

pub(crate) struct Call {
    pub(crate) kernel: usize,
    pub(crate) layer: usize,
    /// The output, then any scratch, and then what it reads.
    pub(crate) operands: Vec<Access>,
    /// How many of those it writes. Each lies within one piece.
    pub(crate) writes: usize,
    pub(crate) instructions: u64,
}

/// The calls, in an order that works.
#[derive(Default)]
pub(crate) struct Calls {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) calls: Vec<Call>,
    pub(crate) piece_count: usize,
}

impl Calls {
    /// Each piece that a call touches, and whether it writes that.
    pub(crate) fn touched<'a>(&'a self, call: &'a Call) -> impl Iterator<Item = (usize, bool)> + 'a {
        let in_arena = call.operands.iter().enumerate().filter_map(|(number, access)| match access {
            Access::Arena { tensor, bytes, .. } => Some((number, self.tensors[*tensor].pieces_in(bytes))),
            _ => None,
        });
        in_arena.flat_map(move |(number, pieces)| pieces.map(move |(piece, _)| (piece, number < call.writes)))
    }
}
