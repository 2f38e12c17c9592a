//! Elementwise functions.

use reference::Function;
use regions::Reads;

use super::derivative;
use super::forward::forward_to_reference;
use crate::{Backward, Error, InPlace, Operator, Signature, maps};

impl Operator for Function {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (inputs, y, gradient) = (b.inputs().to_vec(), b.output(), b.gradient());
        if matches!(self, Self::Sign | Self::Floor | Self::Ceil | Self::Round | Self::BitCast(_)) {
            return Ok(());
        }
        (0..inputs.len())
            .try_for_each(|input| b.give(input, |b| derivative::chain(*self, b, &inputs, input, y, gradient)))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(maps::broadcasting(signature, input, axis, &[]))
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        let inputs = signature.inputs().iter().enumerate();
        inputs
            .filter(|(_, ty)| ***ty == signature.outputs()[0])
            .map(|(input, _)| InPlace::Overwrite(input))
            .collect()
    }

    fn is_identity(&self, signature: &Signature<'_>) -> bool {
        matches!(*self, Self::Cast(dtype) | Self::BitCast(dtype) if dtype == signature.inputs()[0].dtype)
    }
}
