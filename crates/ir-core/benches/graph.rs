//! Building and editing graphs of two sizes: the time should follow the size.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use ir_core::{DType, Graph, OpId, Port, TensorType};

/// For the op with a number, the numbers of the tensors that it reads. Op `i` makes tensor `i + 1`.
type Wiring = fn(usize) -> Vec<usize>;

const WIRINGS: [(&str, Wiring); 3] = [
    ("chain", |op| vec![op]),
    ("slices", |_| vec![0]),
    ("residual", |op| if op % 3 == 2 { vec![op, op - 2] } else { vec![op] }),
];

fn row() -> TensorType {
    TensorType::new(DType::F32, [64])
}

fn build(ops: usize, wiring: Wiring) -> Graph<()> {
    let mut graph = Graph::new("bench");
    let mut tensors = vec![graph.add_input("x", row()).unwrap()];
    for op in 0..ops {
        let inputs: Vec<_> = wiring(op).into_iter().map(|number| tensors[number]).collect();
        let id = graph.add_op((), &inputs, [("y", row())]).unwrap();
        tensors.push(graph[id].outputs()[0]);
    }
    graph
}

fn splice_before(graph: &mut Graph<()>, op: OpId) -> OpId {
    let input = graph[op].inputs()[0];
    let splice = graph.add_op((), &[input], [("spliced", row())]).unwrap();
    graph.set_input(Port { op, index: 0 }, graph[splice].outputs()[0]).unwrap();
    splice
}

fn splice_everywhere_and_undo(graph: &mut Graph<()>) {
    let splices: Vec<_> = graph.topological_order().into_iter().map(|op| splice_before(graph, op)).collect();
    for splice in splices {
        graph.replace_uses(graph[splice].outputs()[0], graph[splice].inputs()[0]).unwrap();
        graph.remove_op(splice).unwrap();
    }
}

/// Each op goes between the two that came last, which is the worst case for ranks.
fn splice_at_one_spot(graph: &mut Graph<()>) {
    let order = graph.topological_order();
    let mut reader = order[order.len() / 2];
    for _ in 0..order.len() / 2 {
        splice_before(graph, reader);
        reader = splice_before(graph, reader);
    }
}

fn graphs(criterion: &mut Criterion) {
    let edits: [(_, fn(&mut _)); 2] =
        [("splice everywhere", splice_everywhere_and_undo), ("splice at one spot", splice_at_one_spot)];
    for (name, wiring) in WIRINGS {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        for ops in [10_000, 100_000] {
            group.bench_function(BenchmarkId::new("build", ops), |bencher| {
                // Both sizes hold as much memory at once, or only the larger would pay for fresh pages.
                bencher.iter_batched(
                    || (),
                    |()| build(ops, wiring),
                    BatchSize::NumIterations(100_000 / ops as u64),
                );
            });
            for (label, edit) in edits {
                group.bench_function(BenchmarkId::new(label, ops), |bencher| {
                    bencher.iter_batched_ref(|| build(ops, wiring), edit, BatchSize::PerIteration);
                });
            }
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_secs(2));
    targets = graphs
}
criterion_main!(benches);
