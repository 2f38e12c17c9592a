//! Looking up slices or single elements by index.

use ir_core::{Extent, Permutation, Shape, TensorId};
use reference::{Function, Gather, GatherElements, Scatter};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::op::Built;
use crate::{Backward, Builder, Error, InPlace, Operator, Signature, maps};

impl Operator for Gather {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (indices, gradient) = (b.input(1), b.gradient());
        b.accumulate(0, |b, sum| b.add_slices(sum, self.axis, indices, gradient))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let index_rank = signature.inputs()[1].shape.len();
        Some(match axis {
            _ if input == 1 => Reads::Same(self.axis + axis),
            _ if axis < self.axis => Reads::Same(axis),
            _ if axis == self.axis => Reads::All,
            _ => Reads::Same(axis + index_rank - 1),
        })
    }

    /// A byte that is looked up in a list of bytes may be replaced by what is found.
    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        let is_table =
            signature.inputs()[0].shape.len() == 1 && signature.inputs().iter().all(|ty| ty.dtype.is_byte());
        is_table.then_some(InPlace::Overwrite(1)).into_iter().collect()
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}

impl Builder<'_> {
    /// Adds to `sum` what a [`Gather`] by these indices would take from it.
    pub(super) fn add_slices(
        &mut self,
        sum: TensorId,
        axis: usize,
        indices: TensorId,
        slices: TensorId,
    ) -> Built {
        let (shape, listed) = (self.shape_of(sum)?, self.shape_of(indices)?);
        let count = Extent { bound: listed.element_count(), size: listed.total() };
        let indices = self.reshape(indices, Shape::from(count.clone()).then([1]))?;
        let slices = self
            .reshape(slices, shape.with(axis, count))
            .and_then(|slices| self.move_axis(slices, axis, 0))?;
        let order = Permutation::sorted_by_key(shape.len(), |other| other != axis);
        self.apply(Scatter::Slices { order, combine: Some(Function::Add) }, &[sum, indices, slices])
    }
}

impl Operator for GatherElements {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (indices, gradient) = (b.input(1), b.gradient());
        let scatter = Scatter::Elements { axis: self.axis, combine: Some(Function::Add) };
        b.accumulate(0, |b, sum| b.apply(scatter, &[sum, indices, gradient]))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis][input..]))
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
