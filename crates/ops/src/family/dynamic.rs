//! Ops on a window whose position is known only at run time.

use reference::{Dynamic, DynamicKind};
use regions::{Reads, RegionMap};

use super::forward::forward_to_reference;
use crate::{Backward, Error, InPlace, Operator, Signature, maps};

impl Operator for Dynamic {
    forward_to_reference!();

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (index, gradient) = (b.input(1), b.gradient());
        let op = |kind| Self { kind, ..self.clone() };
        match self.kind {
            // It adds even where windows are said not to overlap, since the tensor may have other readers.
            DynamicKind::Slice => {
                return b.accumulate(0, |b, sum| b.apply(op(DynamicKind::Add), &[sum, index, gradient]));
            }
            DynamicKind::Add => b.give(0, |_| Ok(gradient))?,
            DynamicKind::Update | DynamicKind::Zero => {
                b.give(0, |b| b.apply(op(DynamicKind::Zero), &[gradient, index]))?
            }
            _ => return Err(Error::Unsupported(format!("the gradient of {}", self.name()))),
        }
        b.give(2, |b| b.apply(op(DynamicKind::Slice), &[gradient, index]))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        // The part, or the result, may lack the tensor's leading axis.
        let rank = |input: usize| signature.inputs()[input].shape.len();
        let in_tensor = (axis + rank(0)).checked_sub(rank(input)).filter(|_| input != 1);
        let outside_window = in_tensor.filter(|axis| !self.axes.contains(axis));
        let in_output =
            outside_window.and_then(|axis| (axis + signature.outputs()[0].shape.len()).checked_sub(rank(0)));
        Some(in_output.map_or(Reads::All, Reads::Same))
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        match (self.kind, input) {
            (DynamicKind::Slice, 2) => {
                Some(RegionMap::nothing(&signature.inputs()[2].shape, &signature.outputs()[0].shape))
            }
            (DynamicKind::Slice, _) | (_, 1..) => {
                maps::by_rules(signature, input, &|axis| self.reads(signature, input, axis))
            }
            _ => maps::elementwise(signature, input),
        }
    }

    fn in_place_modes(&self, signature: &Signature<'_>) -> Vec<InPlace> {
        match self.kind {
            DynamicKind::Slice if signature.inputs().len() == 2 => Vec::new(),
            DynamicKind::Slice => vec![InPlace::Overwrite(2)],
            _ => vec![InPlace::Overwrite(0)],
        }
    }
}
