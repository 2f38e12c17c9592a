//! Compiling a stack of layers for a few tiles and for many, and simulating it.

use std::sync::Arc;

use criterion::Criterion;
use ipu_backend::{Machine, Options, Program, Simulator};
use ir_core::{DType, Data, TensorType};
use ops::{Builder, Error, Function, Graph, MatMul};

const WIDTH: usize = 256;

fn filled(value: f32) -> Data {
    Data::new([WIDTH; 2], vec![value; WIDTH * WIDTH]).unwrap()
}

fn layers(count: u8) -> Result<Graph, Error> {
    let mut graph = Graph::new("bench");
    let mut x = graph.add_input("x", TensorType::new(DType::F32, [WIDTH; 2]))?;
    let mut b = Builder::new(&mut graph);
    for layer in 1..=count {
        let weights = b.constant(filled(0.001 * f32::from(layer)));
        x = b.apply(MatMul, &[x, weights]).and_then(|sums| b.apply(Function::Tanh, &[sums]))?;
    }
    graph.add_output("y", x)?;
    Ok(graph)
}

fn main() {
    let (mut criterion, graph) =
        (Criterion::default().sample_size(10).configure_from_args(), layers(4).unwrap());
    for machine in [Machine::MK2.with_tiles(16), Machine::MK2] {
        let compile =
            || Program::compile(&graph, &Options::new(machine.clone()), &mut Default::default()).unwrap();
        let (mut simulator, inputs) = (Simulator::new(Arc::new(compile()), 1).unwrap(), [filled(1.0)]);

        let mut group = criterion.benchmark_group(format!("ipu-backend/{} tiles", machine.tiles));
        group.bench_function("compile", |b| b.iter(compile));
        group.bench_function("simulate", |b| b.iter(|| simulator.run(&inputs).unwrap()));
    }
    criterion.final_summary();
}
