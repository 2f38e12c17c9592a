//! Ten times the ops should take about ten times as long, and a tensor's size should not matter.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/common/nets.rs"]
mod nets;

use std::hint::black_box;
use std::time::Duration;

use aliases::{Aliases, AliasesMut};
use common::Op;
use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use ir_core::{AxisSlice, Graph, OpId, Permutation, Port};
use regions::{Region, RegionMap};

/// A few questions about every op.
fn analyse(aliases: &Aliases<Op>) {
    let graph = aliases.graph();
    for (_, node) in graph.nodes() {
        let output = node.outputs()[0];
        black_box((aliases.is_writable(output), aliases.overlap(node.inputs()[0], output))).0.unwrap();
    }
    black_box(aliases.aliases_of(graph.inputs()[0]).unwrap());
}

/// Flips the mode of each op in turn, asking first what an in-place pass would.
fn edit(graph: &mut Graph<Op>, ops: &[OpId]) {
    let mut editor = AliasesMut::new(graph).unwrap();
    for &op in ops {
        let (aliases, node) = (editor.aliases(), &editor.graph()[op]);
        black_box(aliases.is_writable(node.inputs()[0]).unwrap());
        if let Some(writes) = &node.op().writes {
            black_box(aliases.conflicts(Port { op, index: 0 }, writes).unwrap());
        }
        editor.edit_op(op, |op| op.in_place ^= true).unwrap();
    }
}

fn scaling(criterion: &mut Criterion) {
    let nets = [
        ("view_chain", nets::view_chain as fn(usize) -> Graph<Op>),
        ("many_slices", nets::many_slices),
        ("residual_net", nets::residual_net),
    ];
    for (name, net) in nets {
        let mut group = criterion.benchmark_group(name);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        for size in [10_000, 100_000] {
            let graph = net(size);
            // Views are flipped only where there is nothing else, so that the writes go through them.
            let computes = graph.nodes().any(|(_, node)| node.op().writes.is_some());
            let flipped = graph.nodes().filter(|(_, node)| node.op().writes.is_some() == computes);
            let ops: Vec<_> = flipped.map(|(op, _)| op).collect();
            let id = |task| BenchmarkId::new(task, size);
            group.bench_function(id("build"), |b| b.iter(|| Aliases::new(&graph).unwrap()));
            group.bench_function(id("analyse"), |b| {
                b.iter_batched_ref(
                    || Aliases::new(&graph).unwrap(),
                    |aliases| analyse(aliases),
                    BatchSize::PerIteration,
                )
            });
            for (task, ops) in [("edit", ops.clone()), ("edit_backwards", ops.into_iter().rev().collect())] {
                group.bench_function(id(task), |b| {
                    b.iter_batched_ref(|| graph.clone(), |graph| edit(graph, &ops), BatchSize::PerIteration)
                });
            }
        }
    }
}

/// Where every second column of a square meets every third column of its transpose, from a cold start.
fn tensor_size(criterion: &mut Criterion) {
    for power in [10, 40] {
        let side = 1 << (power / 2);
        let columns = |step: usize| {
            let slice = AxisSlice { start: 0, step: step as isize, len: side / step };
            Op::view(RegionMap::slice_along([side, side], 1, slice))
        };
        let (mut graph, x) = nets::with_input(&[side, side]);
        let flipped = Op::view(RegionMap::transpose([side, side], &Permutation::reversal(2)));
        let flipped = nets::add(&mut graph, flipped, &[x]);
        let (a, b) = (nets::add(&mut graph, columns(2), &[x]), nets::add(&mut graph, columns(3), &[flipped]));
        let query = || -> Region { Aliases::new(&graph).unwrap().overlap(a, b).unwrap() };
        assert_eq!(query().count(), side / 2 * (side / 3));
        criterion.bench_function(&format!("overlap/2^{power}"), |b| b.iter(query));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = scaling, tensor_size
}
criterion_main!(benches);
