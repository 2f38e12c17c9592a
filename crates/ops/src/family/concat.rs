//! Joining tensors along an axis.

use std::ops::Range;

use ir_core::TensorType;
use reference::Concat;
use regions::{IndexBox, RegionMap};

use super::forward::forward_to_reference;
use crate::cut::within;
use crate::{Backward, Error, InPlace, Operator, Signature, TiledOp};

impl Operator for Concat {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (gradient, mut end) = (b.gradient(), 0);
        (0..b.inputs().len()).try_for_each(|input| {
            let run = end..end + b.input_shape(input)[self.axis];
            end = run.end;
            b.give(input, |b| b.slice(gradient, self.axis, run))
        })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let mut corner = vec![0; signature.outputs()[0].shape.len()];
        corner[self.axis] = signature.inputs()[..input].iter().map(|ty| ty.shape[self.axis]).sum();
        RegionMap::place(&signature.inputs()[input].shape, &signature.outputs()[0].shape, &corner).ok()
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let mut start = 0;
        let part = |ty: &&TensorType| {
            let mut taken = IndexBox::from(window);
            taken[self.axis] = within(&window[self.axis], start, ty.shape[self.axis]);
            start += ty.shape[self.axis];
            taken
        };
        Some(TiledOp { op: (*self).into(), inputs: signature.inputs().iter().map(part).collect() })
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::View]
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        *signature.inputs()[0] == signature.outputs()[0]
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
