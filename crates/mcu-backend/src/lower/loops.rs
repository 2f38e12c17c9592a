//! From shapes and strides to a kernel's loops.

use mcu_kernels::nest::{DEPTH, Nest};

use crate::Error;

/// Each has its trips and a stride for each operand. The innermost comes first.
pub(super) struct Loops<const N: usize>(Vec<(usize, [isize; N])>);

impl<const N: usize> Loops<N> {
    /// As few as visit the axes that are chosen. They follow the first operand through its memory.
    pub(super) fn along(shape: &[usize], strides: [&[isize]; N], is_chosen: impl Fn(usize) -> bool) -> Self {
        let axes = (0..shape.len()).rev().filter(|&axis| shape[axis] > 1 && is_chosen(axis));
        let mut loops = Vec::from_iter(axes.map(|axis| (shape[axis], strides.map(|own| own[axis]))));
        loops.sort_by_key(|(_, strides)| strides[0].abs());
        loops.dedup_by(|outer, (len, inner)| {
            let goes_on = inner.map(|stride| stride * *len as isize) == outer.1;
            *len *= if goes_on { outer.0 } else { 1 };
            goes_on
        });
        Self(loops)
    }

    pub(super) fn new(shape: &[usize], strides: [Vec<isize>; N]) -> Self {
        Self::along(shape, strides.each_ref().map(Vec::as_slice), |_| true)
    }

    /// Takes the innermost away if it has these strides, and gives its trips.
    pub(super) fn take_run(&mut self, strides: [isize; N]) -> usize {
        if self.0.first().is_some_and(|(_, own)| *own == strides) { self.0.remove(0).0 } else { 1 }
    }

    pub(super) fn nest(&self) -> Result<Nest<N>, Error> {
        if self.0.len() > DEPTH {
            return Err(Error::Unsupported(format!("an op that steps along more than {DEPTH} axes")));
        }
        let own = |at: usize| self.0.get(at).copied().unwrap_or((1, [0; N]));
        Ok(Nest { lens: std::array::from_fn(|at| own(at).0), strides: std::array::from_fn(|at| own(at).1) })
    }
}
