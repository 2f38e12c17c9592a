//! Where the elements of a view lie in a run, when its axes may be shorter than their bounds.

use core::ops::Range;

use smallvec::SmallVec;
use tensor::MAX_RANK;

use crate::BufferView;
use crate::lengths::Lengths;

/// The elements of a view in row-major order, as equal runs of consecutive bytes.
pub(crate) struct Runs {
    start: usize,
    run_bytes: usize,
    /// The length and the stride in bytes of each axis outside a run, innermost first.
    outer: SmallVec<[(usize, isize); MAX_RANK]>,
}

impl Runs {
    pub(crate) fn new(view: &BufferView, len: impl Fn(usize) -> usize) -> Self {
        let size = view.dtype.size();
        let mut runs = Self { start: view.offset, run_bytes: size, outer: SmallVec::new() };
        for (axis, &stride) in view.strides.iter().enumerate().rev() {
            // The stride of an axis with one element may be anything.
            match (len(axis), stride.wrapping_mul(size as isize)) {
                (1, _) => {}
                (len, stride) if len == 0 || (runs.outer.is_empty() && stride == runs.run_bytes as isize) => {
                    runs.run_bytes *= len
                }
                axis => runs.outer.push(axis),
            }
        }
        runs
    }

    pub(crate) fn of(view: &BufferView, lengths: &Lengths) -> Self {
        Self::new(view, |axis| lengths.len(&view.shape, axis))
    }

    fn count(&self) -> usize {
        if self.run_bytes == 0 { 0 } else { self.outer.iter().map(|&(len, _)| len).product() }
    }

    /// Where the elements would lie with no gaps.
    pub(crate) fn packed(&self) -> Range<usize> {
        self.start..self.start + self.count() * self.run_bytes
    }

    pub(crate) fn has_gaps(&self) -> bool {
        self.count() > 1
    }

    /// The bytes of each run in its memory, with its start among the packed bytes.
    pub(crate) fn each(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, usize)> {
        (0..self.count()).map(|number| {
            let step = |(start, rest): (usize, usize), &(len, stride): &(usize, isize)| {
                (start.wrapping_add_signed((rest % len) as isize * stride), rest / len)
            };
            let (start, _) = self.outer.iter().fold((self.start, number), step);
            (start..start + self.run_bytes, number * self.run_bytes)
        })
    }

    /// Copies the elements out of their memory, and closes the gaps.
    pub(crate) fn gather(&self, memory: &[u8], packed: &mut [u8]) {
        self.each().for_each(|(run, at)| packed[at..][..run.len()].copy_from_slice(&memory[run]));
    }

    /// The same within the arena. A row-major view may be packed where it starts.
    pub(crate) fn pack(&self, arena: &mut [u8], to: usize) {
        self.each()
            .filter(|(run, at)| run.start != to + at)
            .for_each(|(run, at)| arena.copy_within(run, to + at));
    }

    /// Opens the gaps of a row-major view whose elements are packed where it starts.
    pub(crate) fn spread(&self, arena: &mut [u8]) {
        for (run, at) in self.each().rev().filter(|&(_, at)| at > 0) {
            arena.copy_within(self.start + at..self.start + at + run.len(), run.start);
        }
    }
}
