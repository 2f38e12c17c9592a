//! Arithmetic on quantised integers with no floats.

use reference::FixedPoint;
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{InPlace, Operator, Signature, maps};

impl Operator for FixedPoint {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let added = signature.outputs()[0].shape.len().saturating_sub(signature.inputs()[input].shape.len());
        Some(match (self, input) {
            (Self::Sum(axes), _) if axes.contains(&(axis + added)) => Reads::All,
            (Self::Sum(_), _) => Reads::Same(axis + added),
            (&Self::Softmax { axis: along, .. }, 0) => maps::broadcasting(signature, input, axis, &[along]),
            (&Self::Bilinear(first), 0) => maps::broadcasting(signature, input, axis, &[first, first + 1]),
            (&Self::Bilinear(first), _) if axis == 0 => Reads::Same(first + input - 1),
            _ if input < self.elementwise_inputs() => maps::broadcasting(signature, input, axis, &[]),
            _ => Reads::All,
        })
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        (0..self.elementwise_inputs())
            .filter(|&input| *signature.inputs()[input] == signature.outputs()[0])
            .map(InPlace::Overwrite)
            .collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count().max(signature.outputs()[0].shape.element_count()) as u64
    }
}
