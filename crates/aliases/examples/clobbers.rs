//! A small in-place pass, over an op type of its own.
//!
//! Run it with `cargo run -p popfit-aliases --example in_place`.

use std::error::Error;

use aliases::{Alias, AliasesMut, Aliasing};
use ir_core::{AxisSlice, DType, Graph, Port, TensorType};
use regions::{Region, RegionMap};

#[derive(Clone, Debug)]
enum Op {
    Columns(AxisSlice),
    Relu { in_place: bool },
}

type Types<'a> = &'a [&'a TensorType];

impl Aliasing for Op {
    fn aliases(&self, inputs: Types, _: Types) -> Result<Vec<Alias>, regions::Error> {
        let map = match *self {
            Op::Columns(slice) => RegionMap::slice_along(&inputs[0].shape, 1, slice)?,
            Op::Relu { in_place: true } => RegionMap::identity(&inputs[0].shape),
            Op::Relu { in_place: false } => return Ok(Vec::new()),
        };
        Ok(vec![Alias::new(0, 0, map)])
    }

    fn uses(&self, inputs: Types, _: Types, input: usize) -> Result<Region, regions::Error> {
        let all = Region::full(&inputs[input].shape);
        Ok(if matches!(self, Op::Relu { .. }) { all } else { all.complement() })
    }

    fn modifies(&self, inputs: Types, _: Types, input: usize) -> Result<Region, regions::Error> {
        let all = Region::full(&inputs[input].shape);
        Ok(if matches!(self, Op::Relu { in_place: true }) { all } else { all.complement() })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut graph = Graph::new("columns");
    let x = graph.add_input("x", TensorType::new(DType::F32, [4, 8]))?;
    let mut relus = Vec::new();
    for (name, start, step, len) in [("even", 0, 2, 4), ("odd", 1, 2, 4), ("last", 7, 1, 1)] {
        let ty = TensorType::new(DType::F32, [4, len]);
        let slice = graph.add_op(Op::Columns(AxisSlice { start, step, len }), &[x], [(name, ty.clone())])?;
        let columns = graph[slice].outputs()[0];
        relus.push(graph.add_op(Op::Relu { in_place: false }, &[columns], [(format!("relu_{name}"), ty)])?);
    }

    // An op goes in place if nothing else touches what it would overwrite. A fuller pass would order
    // the other readers before it.
    let mut editor = AliasesMut::new(&mut graph)?;
    for op in relus {
        let (graph, aliases) = (editor.graph(), editor.aliases());
        let input = graph[op].inputs()[0];
        let conflicts = aliases.conflicts(Port { op, index: 0 }, &Region::full(graph[input].shape()))?;
        if let Some(other) = conflicts.first().map(|port| graph[port.op].inputs()[port.index]) {
            let shared = aliases.overlap(other, input)?;
            println!("%{} is kept: %{} needs {shared}", graph[input].name(), graph[other].name());
        } else if aliases.is_writable(input)? {
            println!("%{} is overwritten", graph[input].name());
            editor.set_op(op, Op::Relu { in_place: true })?;
        }
    }
    print!("\n{}", editor.aliases());
    Ok(())
}
