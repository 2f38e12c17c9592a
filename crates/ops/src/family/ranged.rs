//! The ops that lengths which vary from run to run need.

use reference::{Append, Iota, Measure, Repack, Sizes, SortRows, Suppress, TrueIndices};
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Backward, Error, InPlace, Operator, Signature};

impl Operator for Sizes {
    forward_to_reference!();
}

impl Operator for Iota {
    forward_to_reference!();
}

impl Operator for Measure {
    forward_to_reference!();
}

impl Operator for SortRows {
    forward_to_reference!();
}

impl Operator for Suppress {
    forward_to_reference!();
}

impl Operator for TrueIndices {
    forward_to_reference!();
}

impl Operator for Repack {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (gradient, shape) = (b.gradient(), b.input_shape(0));
        b.give(0, |b| b.reshape(gradient, shape))
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        (*self == Self::Output).then_some(InPlace::Overwrite(0)).into_iter().collect()
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}

impl Operator for Append {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        if b.inputs().len() > 2 {
            return Err(Error::Unsupported("the gradient of a cache that grows".into()));
        }
        let (gradient, [old, new]) = (b.gradient(), [0, 1].map(|input| b.input_shape(input)));
        b.give(0, |b| b.truncate(gradient, &old, Vec::new()))?;
        b.give(1, |b| {
            let start = b.size_value(old.size(self.axis))?;
            b.run_of(gradient, self.axis, (start, 1), new.extent(self.axis))
        })
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(if axis == self.axis { Reads::All } else { Reads::Same(axis) })
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::Overwrite(0)]
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
