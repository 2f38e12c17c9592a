//! What an op's in-place decision means for memory.

use aliases::{Alias, Aliasing};
use ir_core::TensorType;
use regions::{Error, Region, RegionMap};

use crate::{InPlace, Op, OpKind, Signature};

impl Op {
    fn map_from(&self, inputs: &[&TensorType], input: usize) -> Option<RegionMap> {
        self.region_map(&Signature::infer(&**self, inputs.iter().copied()).ok()?, input, 0)
    }
}

impl Aliasing for Op {
    fn aliases(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> Result<Vec<Alias>, Error> {
        Ok(match (self.in_place(), self.kind()) {
            (Some(InPlace::View), OpKind::Concat(concat)) => {
                let maps = RegionMap::concat(inputs.iter().map(|ty| &ty.shape), concat.axis)?;
                (0..).zip(maps).map(|(input, map)| Alias::new(input, 0, map)).collect()
            }
            (Some(InPlace::View), _) => (0..inputs.len())
                .filter_map(|input| Some(Alias::new(input, 0, self.map_from(inputs, input)?)))
                .collect(),
            (Some(InPlace::Overwrite(input)), _) => outputs
                .iter()
                .take(1)
                .map(|ty| Alias::new(input, 0, RegionMap::identity(&ty.shape)))
                .collect(),
            (Some(InPlace::ByReference), OpKind::Call(call)) => call.aliases().to_vec(),
            _ => Vec::new(),
        })
    }

    fn uses(&self, inputs: &[&TensorType], _: &[&TensorType], input: usize) -> Result<Region, Error> {
        let shape = &inputs.get(input).ok_or(Error::NoSuchInput(input))?.shape;
        Ok(match (self.in_place(), self.kind()) {
            // A pad in place still reads the value that it pads with.
            (Some(InPlace::View), OpKind::Pad(_)) if input == 1 => Region::full(shape),
            (Some(InPlace::View), _) => Region::empty(shape),
            (_, OpKind::View(_) | OpKind::Dynamic(_)) => {
                self.map_from(inputs, input).map_or_else(|| Region::full(shape), |map| map.domain())
            }
            // A kernel may load elements that its result does not depend on, so they count as read.
            _ => Region::full(shape),
        })
    }

    fn modifies(&self, inputs: &[&TensorType], _: &[&TensorType], input: usize) -> Result<Region, Error> {
        let shape = &inputs.get(input).ok_or(Error::NoSuchInput(input))?.shape;
        let modified = match (self.in_place(), self.kind()) {
            (Some(InPlace::Overwrite(overwritten)), _) if overwritten == input => Some(Region::full(shape)),
            (Some(InPlace::ByReference), OpKind::Call(call)) => call.modified().get(input).cloned(),
            _ => None,
        };
        Ok(modified.unwrap_or_else(|| Region::empty(shape)))
    }
}
