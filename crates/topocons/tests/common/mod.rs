//! What the tests and benchmarks share: a small op set over vectors, and seeded property tests.

#![allow(dead_code, reason = "each user needs only a part")]

use aliases::{Alias, AliasesMut, Aliasing};
use ir_core::{AxisSlice, DType, Graph, OpId, TensorId, TensorType};
use proptest::test_runner::{Config, RngSeed};
use regions::{Region, RegionMap};
use topocons::{Error, TopoCons, final_consumer_constraints};

pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Toy {
    /// Reads all its inputs, and makes a new result.
    Compute,
    /// The same, but the result takes the memory of the first input.
    InPlace,
    Slice(AxisSlice),
    Concat,
}

impl Aliasing for Toy {
    fn aliases(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> Result<Vec<Alias>, regions::Error> {
        let maps = match *self {
            Self::Compute => Vec::new(),
            Self::InPlace => vec![RegionMap::identity(&outputs[0].shape)],
            Self::Slice(slice) => vec![RegionMap::slice_along(&inputs[0].shape, 0, slice)?],
            Self::Concat => RegionMap::concat(inputs.iter().map(|ty| &ty.shape), 0)?,
        };
        Ok(maps.into_iter().enumerate().map(|(input, map)| Alias::new(input, 0, map)).collect())
    }

    fn uses(
        &self,
        inputs: &[&TensorType],
        _: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        Ok(all_if(matches!(self, Self::Compute | Self::InPlace), inputs[input]))
    }

    fn modifies(
        &self,
        inputs: &[&TensorType],
        _: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        Ok(all_if(*self == Self::InPlace && input == 0, inputs[input]))
    }
}

fn all_if(condition: bool, ty: &TensorType) -> Region {
    if condition { Region::full(&ty.shape) } else { Region::empty(&ty.shape) }
}

pub(crate) fn bytes(len: usize) -> TensorType {
    TensorType::new(DType::U8, [len])
}

pub(crate) fn graph_with_input(len: usize) -> (Graph<Toy>, TensorId) {
    let mut graph = Graph::new("test");
    let input = graph.add_input("x", bytes(len)).unwrap();
    (graph, input)
}

/// Adds an op with one output, as long as its first input unless it is a view.
pub(crate) fn add(graph: &mut Graph<Toy>, op: Toy, inputs: &[TensorId]) -> (OpId, TensorId) {
    let mut lens = inputs.iter().map(|&input| graph[input].shape()[0]);
    let len = match op {
        Toy::Slice(slice) => slice.len,
        Toy::Concat => lens.sum(),
        Toy::Compute | Toy::InPlace => lens.next().unwrap_or(1),
    };
    let id = graph.add_op(op, inputs, [("", bytes(len))]).unwrap();
    (id, graph[id].outputs()[0])
}

/// Makes `op` overwrite its first input, if it can be made the last to need that.
pub(crate) fn overwrite(editor: &mut AliasesMut<Toy>, cons: &mut TopoCons, op: OpId) -> Result<(), Error> {
    let constraints = final_consumer_constraints(&editor.aliases(), editor.graph()[op].inputs()[0], op)?;
    cons.insert_all(editor.graph(), constraints)?;
    editor.set_op(op, Toy::InPlace)?;
    Ok(())
}
