//! Products of 8-bit integers.

use std::ops::Range;

use reference::{IntegerConv, IntegerMatMul, MatMul};
use regions::{IndexBox, Reads, RegionMap};

use super::forward::forward_to_reference;
use crate::{OpKind, Operator, Signature, TiledOp, maps};

impl Operator for IntegerMatMul {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        if input < 2 {
            MatMul.reads(signature, input, axis)
        } else {
            Some(maps::broadcasting(signature, input, axis, &[]))
        }
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        MatMul.flops(signature)
    }
}

impl Operator for IntegerConv {
    forward_to_reference!();

    fn region_map(&self, signature: &Signature<'_>, input: usize, output: usize) -> Option<RegionMap> {
        if input < 2 {
            self.0.region_map(signature, input, output)
        } else {
            maps::by_axis(signature, input, |_| Reads::Same(1))
        }
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let TiledOp { op, mut inputs } = self.0.tile(signature, window)?;
        let OpKind::Conv(conv) = op.kind() else { return None };
        inputs.extend(
            signature.inputs()[2..].iter().map(|zero| IndexBox::from(&window[1..][..zero.shape.len()])),
        );
        Some(TiledOp::new(Self(conv.clone()), inputs))
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        self.0.flops(signature)
    }
}
