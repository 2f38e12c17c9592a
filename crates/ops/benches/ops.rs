//! Building ops by their names, cutting them, and running their reference evaluation.

use criterion::Criterion;
use ir_core::{DType, Data, TensorType};
use ops::{Attribute, Builder, Graph, MatMul, OpName, Registry, Request, Signature};

fn convolutions(registry: &Registry, count: usize) -> Graph {
    let mut graph = Graph::new("bench");
    let [x, w] = [("x", [1, 16, 32, 32]), ("w", [16, 16, 3, 3])]
        .map(|(name, shape)| graph.add_input(name, TensorType::new(DType::F32, shape)).unwrap());
    (0..count).fold(x, |x, _| {
        let request = Request::new(OpName::onnx("Conv"), [x, w]).with("pads", Attribute::Ints(vec![1; 4]));
        registry.build(&mut Builder::new(&mut graph), &request).unwrap()[0]
    });
    graph
}

fn main() {
    let (mut criterion, registry) = (Criterion::default().configure_from_args(), Registry::default());
    criterion.bench_function("ops/build 1000 convolutions", |b| b.iter(|| convolutions(&registry, 1000)));

    let graph = convolutions(&registry, 1);
    let (op, node) = graph.nodes().next().unwrap();
    let signature = Signature::of(&graph, op).unwrap();
    let band = || node.op().cut(&signature, &[0..1, 0..16, 8..16, 0..32]).unwrap();
    criterion.bench_function("ops/cut a band", |b| b.iter(band));

    let matrix = Data::new([64, 64], vec![0.5f32; 64 * 64]).unwrap();
    let product = || ops::evaluate_op(&MatMul, &[matrix.clone(), matrix.clone()]).unwrap();
    criterion.bench_function("ops/evaluate a 64 x 64 product", |b| b.iter(product));
    criterion.final_summary();
}
