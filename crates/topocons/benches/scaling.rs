//! Ten times the ops should take about ten times as long.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Duration;

use aliases::{Aliases, AliasesMut};
use common::{Toy, add, graph_with_input, overwrite};
use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use ir_core::Graph;
use topocons::{Options, Sizes, TopoCons, schedule};

/// Views and element-wise ops in turn, which all end up in one allocation.
fn chain(ops: usize) -> Graph<Toy> {
    let (mut graph, mut x) = graph_with_input(64);
    for op in [Toy::Slice((0..64).into()), Toy::Compute].into_iter().cycle().take(ops) {
        x = add(&mut graph, op, &[x]).1;
    }
    graph
}

/// An op on each of many slices of one tensor, and one that reads all their results.
fn slices(ops: usize) -> Graph<Toy> {
    let (mut graph, x) = graph_with_input(2 * ops);
    let mut results = Vec::new();
    for start in (0..2 * ops).step_by(4) {
        let (_, slice) = add(&mut graph, Toy::Slice((start..start + 4).into()), &[x]);
        results.push(add(&mut graph, Toy::Compute, &[slice]).1);
    }
    add(&mut graph, Toy::Compute, &results);
    graph
}

/// Blocks with two branches and a skip, so that some ops are refused and some need constraints.
fn residual(ops: usize) -> Graph<Toy> {
    let (mut graph, mut x) = graph_with_input(64);
    for _ in 0..ops / 5 {
        let mut compute = |inputs: &[_]| add(&mut graph, Toy::Compute, inputs).1;
        let (left, right) = (compute(&[x]), compute(&[x]));
        let (activated, gate) = (compute(&[left]), compute(&[right, left]));
        x = compute(&[activated, gate, x]);
    }
    graph
}

fn constrain(editor: &mut AliasesMut<Toy>) -> TopoCons {
    let mut cons = TopoCons::new();
    for op in editor.graph().topological_order() {
        if *editor.graph()[op].op() == Toy::Compute {
            _ = overwrite(editor, &mut cons, op);
        }
    }
    cons
}

fn scaling(criterion: &mut Criterion) {
    for (name, build) in [("chain", chain as fn(_) -> _), ("slices", slices), ("residual", residual)] {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
        for ops in [10_000, 100_000] {
            let mut graph = build(ops);
            group.bench_function(BenchmarkId::new("analyse and constrain", ops), |bencher| {
                let pass = |graph: &mut Graph<Toy>| constrain(&mut AliasesMut::new(graph).unwrap());
                bencher.iter_batched_ref(|| graph.clone(), pass, BatchSize::PerIteration);
            });

            let cons = constrain(&mut AliasesMut::new(&mut graph).unwrap());
            let aliases = Aliases::new(&graph).unwrap();
            group.bench_function(BenchmarkId::new("order", ops), |bencher| {
                bencher.iter(|| schedule(&aliases, &cons, &Sizes::default(), &Options::default()).unwrap());
            });
        }
    }
}

criterion_group!(benches, scaling);
criterion_main!(benches);
