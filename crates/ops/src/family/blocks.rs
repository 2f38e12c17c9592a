//! Weights that are quantised in blocks.

use reference::{BlockDequantise, BlockMatMul, MatMul};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Backward, Error, Operator, ReductionAxes, Signature};

impl Operator for BlockDequantise {
    forward_to_reference!();

    fn reads(&self, signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis + 1 < signature.outputs()[0].shape.len() { Reads::Same(axis) } else { Reads::All })
    }
}

impl Operator for BlockMatMul {
    forward_to_reference!();

    /// The rounding of the input counts as no change.
    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (inputs, gradient) = (b.inputs().to_vec(), b.gradient());
        if (2..4).any(|input| b.wants(input)) {
            return Err(Error::Unsupported("the gradient of the scales of packed weights".into()));
        }
        b.give(0, |b| {
            b.block_weights(*self, &inputs).and_then(|weights| b.apply(MatMul, &[gradient, weights]))
        })
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let last = signature.outputs()[0].shape.len() - 1;
        Some(match (input, axis) {
            (0, _) if axis < last => Reads::Same(axis),
            (1.., 0) => Reads::Same(last),
            _ => Reads::All,
        })
    }

    fn reduction_axes(&self, signature: &Signature<'_>) -> Vec<ReductionAxes> {
        let (input, codes) = (&signature.inputs()[0].shape, &signature.inputs()[1].shape);
        let has_whole_blocks = input[input.len() - 1] * self.bits == codes[1] * codes[2] * 8;
        has_whole_blocks.then(|| ReductionAxes::summed([input.len() - 1, 1, 1, 1])).into_iter().collect()
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        MatMul.flops(signature)
    }
}
