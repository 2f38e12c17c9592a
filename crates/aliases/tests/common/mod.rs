//! A small op set, for tests and benchmarks.

use aliases::{Alias, Aliasing};
use ir_core::{DType, Shape, TensorType};
use regions::{Region, RegionMap};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Op {
    /// From each of the first inputs to the output.
    pub(crate) maps: Vec<RegionMap>,
    /// What it writes of input 0, if it is in place. An op that writes nothing is a view.
    pub(crate) writes: Option<Region>,
    pub(crate) in_place: bool,
}

impl Op {
    pub(crate) fn view(maps: impl IntoIterator<Item = RegionMap>) -> Self {
        Self { maps: maps.into_iter().collect(), writes: None, in_place: true }
    }

    /// It starts as a copy.
    pub(crate) fn update(writes: Region) -> Self {
        Self { maps: vec![RegionMap::identity(writes.shape())], writes: Some(writes), in_place: false }
    }

    pub(crate) fn output(&self) -> [(&'static str, TensorType); 1] {
        [("t", f32s(self.maps[0].target()))]
    }
}

pub(crate) fn f32s(shape: impl Into<Shape>) -> TensorType {
    TensorType::new(DType::F32, shape)
}

impl Aliasing for Op {
    fn aliases(&self, _: &[&TensorType], _: &[&TensorType]) -> Result<Vec<Alias>, regions::Error> {
        let maps = self.maps.iter().filter(|_| self.in_place).cloned();
        Ok(maps.enumerate().map(|(input, map)| Alias::new(input, 0, map)).collect())
    }

    fn uses(
        &self,
        inputs: &[&TensorType],
        _: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        let shape = &inputs[input].shape;
        Ok(if self.in_place && self.writes.is_none() { Region::empty(shape) } else { Region::full(shape) })
    }

    fn modifies(
        &self,
        inputs: &[&TensorType],
        _: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        let writes = self.writes.clone().filter(|_| self.in_place && input == 0);
        Ok(writes.unwrap_or_else(|| Region::empty(&inputs[input].shape)))
    }
}
