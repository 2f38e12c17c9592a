//! Graphs of any size, in the forms that are hard on an alias analysis.

use ir_core::{Graph, Permutation, TensorId};
use regions::{Region, RegionMap};

use crate::common::{Op, f32s};

pub(crate) fn with_input(shape: &[usize]) -> (Graph<Op>, TensorId) {
    let mut graph = Graph::new("net");
    let x = graph.add_input("x", f32s(shape)).unwrap();
    (graph, x)
}

pub(crate) fn add(graph: &mut Graph<Op>, op: Op, inputs: &[TensorId]) -> TensorId {
    let output = op.output();
    let op = graph.add_op(op, inputs, output).unwrap();
    graph[op].outputs()[0]
}

/// An element-wise op, not yet in place.
pub(crate) fn compute(graph: &mut Graph<Op>, inputs: &[TensorId]) -> TensorId {
    add(graph, Op::update(Region::full(graph[inputs[0]].shape())), inputs)
}

/// Each op views the last: heads are split off, moved, reversed and merged again.
pub(crate) fn view_chain(ops: usize) -> Graph<Op> {
    let (mut graph, mut last) = with_input(&[12, 64]);
    let swap = Permutation::new([1, 0, 2]).unwrap();
    for step in 0..ops {
        let shape = graph[last].shape();
        let map = match step % 5 {
            0 => RegionMap::reshape(shape, [12, 4, 16]),
            1 | 3 => RegionMap::transpose(shape, &swap),
            2 => RegionMap::reverse(shape, &[step % 3]),
            _ => RegionMap::reshape(shape, [12, 64]),
        };
        last = add(&mut graph, Op::view(map), &[last]);
    }
    graph
}

/// Each column of one tensor is viewed, and then computed on. Their spans in memory all overlap.
pub(crate) fn many_slices(ops: usize) -> Graph<Op> {
    let shape = [8, ops / 2];
    let (mut graph, x) = with_input(&shape);
    for at in 0..ops / 2 {
        let column = add(&mut graph, Op::view(RegionMap::slice_along(shape, 1, at..at + 1)), &[x]);
        compute(&mut graph, &[column]);
    }
    graph
}

/// Blocks of three ops and an addition of the block's input.
pub(crate) fn residual_net(ops: usize) -> Graph<Op> {
    let (mut graph, mut skip) = with_input(&[1, 64, 56, 56]);
    for _ in 0..ops / 4 {
        let branch = (0..3).fold(skip, |last, _| compute(&mut graph, &[last]));
        skip = compute(&mut graph, &[branch, skip]);
    }
    graph
}
