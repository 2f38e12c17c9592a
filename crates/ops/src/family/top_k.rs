//! Finding the largest or smallest elements along an axis.

use reference::TopK;
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Operator, Signature, maps};

impl Operator for TopK {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[self.axis]))
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        signature.inputs()[0].shape.element_count() as u64
    }
}
