//! Sampling images at points, and in regions, that are known only at run time.

use reference::{GridSample, Interpolation, RoiKind, RoiPool, SampleGradient};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Backward, Error, Operator, Signature};

impl Operator for GridSample {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let inputs = [b.input(0), b.input(1), b.gradient()];
        b.give(0, |b| b.apply(SampleGradient::Images(*self), &inputs))?;
        b.give(1, |b| b.apply(SampleGradient::Grid(*self), &inputs))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(match (input, axis) {
            (0, ..2) | (_, 0) => Reads::Same(axis),
            (1, _) if axis + 1 < signature.inputs()[1].shape.len() => Reads::Same(axis + 1),
            _ => Reads::All,
        })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let result = &signature.outputs()[0].shape;
        let width: u64 = match self.interpolation {
            Interpolation::Nearest => 1,
            Interpolation::Linear => 2,
            _ => 4,
        };
        (result.element_count() as u64).saturating_mul(2 * width.pow(result.len() as u32 - 2))
    }
}

impl Operator for RoiPool {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        // As in other frameworks, the regions count as given.
        let inputs = [b.inputs(), b.gradients()].concat();
        b.give(0, |b| b.apply(SampleGradient::Pooled(*self), &inputs))
    }

    fn reads(&self, _signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(if matches!((input, axis), (0, 1) | (1.., 0)) { Reads::Same(axis) } else { Reads::All })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let side = match self.kind {
            RoiKind::Aligned { samples: samples @ 1.., .. } => samples as u64,
            // The regions are not known, so say that each is the whole image.
            _ => signature.inputs()[0].shape[2].div_ceil(self.bins[0].max(1)) as u64,
        };
        (signature.outputs()[0].shape.element_count() as u64)
            .saturating_mul(side.saturating_mul(side).saturating_mul(8))
    }
}

impl Operator for SampleGradient {
    forward_to_reference!();

    fn reads(&self, _signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let is_kept = matches!(
            (self, input, axis),
            (Self::Images(_) | Self::Grid(_), _, 0)
                | (Self::Images(_), 0 | 2, 1)
                | (Self::Pooled(_), 0 | 3, 1)
        );
        Some(if is_kept { Reads::Same(axis) } else { Reads::All })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let inputs = &signature.inputs()[..signature.inputs().len() - 1];
        let forward: &dyn Operator = match self {
            Self::Images(op) | Self::Grid(op) => op,
            Self::Pooled(op) => op,
            _ => return 0,
        };
        Signature::infer(forward, inputs.iter().copied()).map_or(0, |signature| forward.flops(&signature))
    }
}
