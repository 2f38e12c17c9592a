//! Surrounding a tensor with one value.

use std::ops::Range;

use reference::{Pad, View};
use regions::{IndexBox, RegionMap};

use super::forward::forward_to_reference;
use crate::cut::within;
use crate::{Backward, Error, InPlace, Operator, Signature, TiledOp};

impl Operator for Pad {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, gradient, shape) = (b.input(0), b.gradient(), b.input_shape(0));
        let inside =
            self.margins.iter().zip(shape.iter()).map(|(&(before, _), len)| (before..before + len).into());
        b.give(0, |b| b.apply(View::Slice(inside.collect()), &[gradient]))?;
        b.give(1, |b| {
            let inputs = [b.zeros_like(x)?, b.scalar_like(1.0, x)?];
            let margin = b.apply(self.clone(), &inputs)?;
            b.mul(gradient, margin)
        })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let corner: Vec<_> = self.margins.iter().map(|&(before, _)| before).collect();
        RegionMap::place(&signature.inputs()[0].shape, &signature.outputs()[0].shape, &corner)
            .ok()
            .filter(|_| input == 0)
    }

    fn tile(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let axes = window.iter().zip(&self.margins).zip(signature.inputs()[0].shape.iter());
        let (taken, margins) = axes
            .map(|((run, &(before, _)), &len)| {
                let (taken, kept) = (within(run, before, len), within(run, 0, before).len());
                let after = run.len() - kept - taken.len();
                (taken, (kept, after))
            })
            .unzip();
        Some(TiledOp { op: Self { margins }.into(), inputs: vec![taken, IndexBox::default()] })
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::View]
    }

    fn is_identity(&self, _signature: &Signature<'_>) -> bool {
        self.margins.iter().all(|&margins| margins == (0, 0))
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
