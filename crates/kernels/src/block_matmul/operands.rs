//! The checked operands of a product with packed weights, which both methods work from.

use core::ops::Range;

use tensor::DType;

use crate::Machine;
use crate::address::Address;
use crate::element::{WeightElement, widen_rows, with_narrow};
use crate::expression::CompiledEpilogue;
use crate::list::List;
use crate::matrix::Matrix;
use crate::nest::{Axis, Cursor, volume};
use crate::simd::{Simd, vectorised};

pub(super) const INPUT: usize = 1;
pub(super) const CODES: usize = 2;
pub(super) const SCALES: usize = 3;
pub(super) const ZEROS: usize = 4;

/// The most elements of the input that are rounded with one scale.
pub(super) const MAX_RUN: usize = 32;

pub(super) struct Shape {
    pub(super) batch: List<Axis>,
    pub(super) rows: Axis,
    /// Also moves the codes, the scales and the zero points.
    pub(super) columns: Axis,
    pub(super) depth: usize,
    pub(super) bits: usize,
    /// Codes in a block.
    pub(super) block: usize,
    /// Blocks in a row.
    pub(super) blocks: usize,
    /// The words of a row of weights that hold any of its codes, in whole runs.
    pub(super) words: usize,
    pub(super) rounds_input: bool,
    /// The types of the scales and of the zero points.
    pub(super) elements: [DType; 2],
    pub(super) has_one_zero: bool,
    pub(super) finish: CompiledEpilogue,
}

/// Evaluates `$body` with `$BITS` as a constant.
macro_rules! with_bits {
    ($bits:expr, $BITS:ident => $body:expr) => {
        match $bits {
            2 => {
                const $BITS: usize = 2;
                $body
            }
            4 => {
                const $BITS: usize = 4;
                $body
            }
            _ => {
                const $BITS: usize = 8;
                $body
            }
        }
    };
}
pub(super) use with_bits;

impl Shape {
    pub(super) fn cycles(&self, machine: &Machine) -> usize {
        let vectors = self.columns.len.div_ceil(machine.level.lanes());
        [volume(&self.batch), self.rows.len.max(4), vectors]
            .into_iter()
            .fold(self.depth / if self.rounds_input { 6 } else { 2 } + 4, usize::saturating_mul)
    }

    /// The elements of the input that are rounded with one scale.
    pub(super) fn run(&self) -> usize {
        self.block.min(MAX_RUN)
    }

    /// # Safety
    /// The operands are at `origin`.
    pub(super) unsafe fn first_zero(&self, origin: &Cursor) -> f32 {
        let from = origin.0[ZEROS];
        with_narrow!(self.elements[1], T => from.cast::<T>().read_unaligned().widen(), from.cast::<f32>().read_unaligned())
    }

    /// The scales or the zero points of some blocks of `rows` rows, which are `apart` rows apart. Those that are not
    /// `f32` are widened into `spare`, whose rows have room for whole vectors.
    ///
    /// # Safety
    /// The operands at `origin` have them.
    #[inline(always)]
    pub(super) unsafe fn floats<V: Simd>(
        &self,
        origin: &Cursor,
        slot: usize,
        [first, rows, apart]: [usize; 3],
        blocks: Range<usize>,
        spare: Matrix,
    ) -> Matrix {
        let (element, step) = (self.elements[slot - SCALES], self.columns.steps[slot]);
        let start = origin.0[slot].step(first, step).at(blocks.start * element.size());
        let from = Matrix::new(start, [(step * apart as isize) >> element.size().ilog2(), 1]);
        with_narrow!(element, T => vectorised!(V, { widen_rows::<V, T>(from.cast(), spare, [rows, blocks.len()]) }), return from.cast());
        spare
    }
}
