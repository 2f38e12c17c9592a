//! Weights of 8 bits, in the order that the integer kernels read them.
//!
//! A panel is one vector of columns. It starts with each column's sum as an `i32`. Then, for each step along the depth,
//! each column has the bytes that one instruction multiplies. All are signed: 128 is taken from those that were not.

use core::ops::Range;

use tensor::DType;

use crate::Level;
use crate::address::Address;
use crate::nest::chunks;
use crate::simd::MAX_LANES;

#[derive(Clone, Copy)]
pub(crate) struct BytePanels {
    lanes: usize,
    /// Terms in a step.
    terms: usize,
    /// The source's three axes of depth, and then its columns.
    dims: [usize; 4],
    strides: [isize; 4],
    flip: u8,
}

impl BytePanels {
    pub(crate) fn new(level: Level, dims: [usize; 4], strides: [isize; 4], element: DType) -> Self {
        let flip = if element == DType::U8 { 0x80 } else { 0 };
        Self { lanes: level.lanes(), terms: level.byte_products(), dims, strides, flip }
    }

    pub(crate) fn depth(&self) -> usize {
        self.dims[..3].iter().product()
    }

    pub(crate) fn steps(&self) -> usize {
        self.depth().div_ceil(self.terms)
    }

    /// The size of the panels of this many columns.
    pub(crate) fn bytes(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.lanes) * (size_of::<i32>() + self.steps() * self.terms)
    }

    /// A stored byte of the source, or of its zero points, as the panels have it.
    #[inline(always)]
    pub(crate) fn signed(&self, byte: u8) -> i32 {
        ((byte ^ self.flip) as i8).into()
    }

    /// Writes the panels of some columns, which start with a panel.
    ///
    /// # Safety
    /// `matrix` is the source's first element, and `to` has room for the panels.
    pub(crate) unsafe fn pack(&self, matrix: *mut u8, columns: Range<usize>, to: *mut u8) {
        let Self { lanes, terms, dims, strides, .. } = *self;
        to.write_bytes(0, self.bytes(columns.len()));
        for (column, width) in chunks(columns.clone(), lanes) {
            let (panel, mut sums) = (to.at(self.bytes(column - columns.start)), [0i32; MAX_LANES]);
            let (mut step, mut term) = (panel.at(lanes * size_of::<i32>()), 0);
            for line in 0..dims[0] * dims[1] {
                let first = matrix
                    .step(line / dims[1], strides[0])
                    .step(line % dims[1], strides[1])
                    .step(column, strides[3]);
                for index in 0..dims[2] {
                    let from = first.step(index, strides[2]);
                    for (lane, sum) in sums[..width].iter_mut().enumerate() {
                        let weight = self.signed(from.step(lane, strides[3]).read());
                        step.at(lane * terms + term).write(weight as u8);
                        *sum = sum.wrapping_add(weight);
                    }
                    (step, term) =
                        if term + 1 == terms { (step.at(lanes * terms), 0) } else { (step, term + 1) };
                }
            }
            panel.copy_from_nonoverlapping(sums.as_ptr().cast(), lanes * size_of::<i32>());
        }
    }
}
