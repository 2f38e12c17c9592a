//! Random graphs, and the address of every element in them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ir_core::{AxisSlice, Graph, Layout, OpId, Permutation, Shape, TensorId};
use regions::{Region, RegionMap};

use crate::common::Op;

/// For each aliased input of an op, its (input position, output position) pairs.
pub(crate) type Wiring = Vec<Vec<(usize, usize)>>;

#[derive(Clone)]
pub(crate) struct Element {
    pub(crate) address: (TensorId, usize),
    /// The ops that it passed through, and those of them that overwrote it.
    pub(crate) path: Vec<OpId>,
    pub(crate) writers: Vec<OpId>,
}

pub(crate) fn repeats(elements: &[Element]) -> bool {
    elements.iter().map(|element| element.address).collect::<BTreeSet<_>>().len() < elements.len()
}

pub(crate) fn trace(graph: &Graph<Op>, wirings: &BTreeMap<OpId, Wiring>) -> BTreeMap<TensorId, Vec<Element>> {
    let fresh = |id, at| Element { address: (id, at), path: Vec::new(), writers: Vec::new() };
    let mut all: BTreeMap<_, Vec<_>> = graph
        .tensors()
        .map(|(id, t)| (id, (0..t.shape().element_count()).map(|at| fresh(id, at)).collect()))
        .collect();
    for id in graph.topological_order().into_iter().filter(|&id| graph[id].op().in_place) {
        let node = &graph[id];
        for (input, pairs) in node.inputs().iter().zip(&wirings[&id]) {
            let source = all[input].clone();
            let writes = node.op().writes.iter().filter(|_| !repeats(&source));
            let written: BTreeSet<_> = writes.flat_map(Region::positions).collect();
            for &(from, to) in pairs {
                let mut element = source[from].clone();
                element.path.push(id);
                element.writers.extend(written.contains(&from).then_some(id));
                all.get_mut(&node.outputs()[0]).unwrap()[to] = element;
            }
        }
    }
    all
}

fn slice(rng: &mut Rng, len: usize) -> AxisSlice {
    if len == 0 || rng.u8(..30) == 0 {
        return (0..0).into();
    }
    let (start, step) = (rng.usize(..len), rng.choice([1, 1, 2, 3, -1, -2]).unwrap());
    let room = if step < 0 { start } else { len - 1 - start };
    AxisSlice { start, step, len: (room / isize::unsigned_abs(step) + 1).min(rng.usize(1..=2 * len)) }
}

pub(crate) fn region(rng: &mut Rng, shape: &Shape) -> Region {
    match shape.first().filter(|_| rng.bool()) {
        Some(&len) => Region::along(shape, 0, slice(rng, len)).unwrap(),
        None => Region::full(shape),
    }
}

/// A new op on `input`. Its wiring comes from `Layout`, which shares no code with `regions`.
pub(crate) fn op(rng: &mut Rng, graph: &Graph<Op>, input: TensorId) -> (Op, Vec<TensorId>, Wiring) {
    let shape = graph[input].shape();
    let (dense, count, rank) = (Layout::dense(shape), shape.element_count(), shape.len());
    let axis = rng.usize(..rank.max(1));
    let gather = |op, layout: Layout| (op, vec![input], vec![layout.positions().zip(0..).collect()]);
    let view = |map: Result<RegionMap, _>, layout: Option<Layout>| gather(Op::view(map), layout.unwrap());
    let scatter = |whole: &Shape, start, len| {
        Layout::dense(whole)
            .sliced(axis, (start..start + len).into())
            .unwrap()
            .positions()
            .enumerate()
            .collect()
    };
    match rng.u8(..12) {
        0..2 => {
            let mut axes: Vec<_> = (0..rank).collect();
            rng.shuffle(&mut axes);
            let order = Permutation::new(axes).unwrap();
            view(RegionMap::transpose(shape, &order), dense.transposed(&order))
        }
        2..5 if rank > 0 => {
            let slice = slice(rng, shape[axis]);
            view(RegionMap::slice_along(shape, axis, slice), dense.sliced(axis, slice))
        }
        5 if count < 60 && rank < 5 => {
            let wider: Shape =
                [1].iter().chain(shape.iter()).map(|&len| if len == 1 { 2 } else { len }).collect();
            view(RegionMap::broadcast(shape, &wider), dense.broadcast(&wider))
        }
        6..8 if count < 60 && rank > 0 => {
            let fits =
                |other: &Shape| other.len() == rank && (0..rank).all(|k| k == axis || other[k] == shape[k]);
            let others: Vec<_> = graph.tensors().filter(|(_, other)| fits(other.shape())).collect();
            let (other, tensor) = rng.choice(others).unwrap();
            let maps = RegionMap::concat([shape, tensor.shape()], axis).unwrap();
            let whole = maps[0].target();
            let wiring =
                vec![scatter(whole, 0, shape[axis]), scatter(whole, shape[axis], tensor.shape()[axis])];
            (Op::view(maps), vec![input, other], wiring)
        }
        8 if count < 60 && rank > 0 => {
            let (mut whole, mut offsets) = (shape.clone(), vec![0; rank]);
            (whole[axis], offsets[axis]) = (shape[axis] + 2, rng.usize(..3));
            let wiring = vec![scatter(&whole, offsets[axis], shape[axis])];
            (Op::view(RegionMap::place(shape, whole, &offsets)), vec![input], wiring)
        }
        9..11 => gather(Op { in_place: rng.bool(), ..Op::update(region(rng, shape)) }, dense),
        _ => {
            let divisors: Vec<_> = (1..=count.max(1)).filter(|&d| count.is_multiple_of(d)).collect();
            let rows = rng.choice(divisors).unwrap();
            let target = if count == 1 { Shape::default() } else { [rows, count / rows].into() };
            view(RegionMap::reshape(shape, target), Some(dense))
        }
    }
}
