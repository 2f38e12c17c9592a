//! The ops that a max pool's gradient is made of.

use std::ops::Range;

use reference::{MaxPoolIndices, Unpool};
use regions::{IndexBox, Reads};

use super::forward::forward_to_reference;
use super::window;
use crate::{OpKind, Operator, Signature, TiledOp};

impl Operator for MaxPoolIndices {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        self.0.reads(signature, input, axis)
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let TiledOp { op, inputs } = self.0.tile(signature, window)?;
        let OpKind::Pool(pool) = op.kind() else { return None };
        Some(TiledOp { op: Self(pool.clone()).into(), inputs })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        self.0.flops(signature)
    }
}

impl Operator for Unpool {
    forward_to_reference!();

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis < 2 { Reads::Same(axis) } else { Reads::All })
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let (source, mut op, mut taken) =
            (&signature.inputs()[0].shape, self.clone(), IndexBox::from(window));
        for (axis, own) in (2..).zip(&mut op.windows) {
            let len = Some(source[axis]).filter(|&len| len > 0)?;
            if self.lens.varies(axis - 2) {
                (window[axis].len() == self.lens[axis - 2]).then(|| taken[axis] = 0..len)?;
                continue;
            }

            (taken[axis], *own, _) = window::tile_transposed(own, &window[axis], len);
            op.lens[axis - 2] = window[axis].len();
        }
        Some(TiledOp { op: op.into(), inputs: vec![taken; 2] })
    }
}
