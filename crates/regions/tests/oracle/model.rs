//! Random regions and maps, each beside a plain list of its elements or pairs.

use std::collections::BTreeSet;

use fastrand::Rng;
use ir_core::{AxisSlice, Permutation, Shape};
use regions::{Reads, Region, RegionMap};

pub(crate) type Elements = BTreeSet<usize>;
pub(crate) type Pairs = BTreeSet<(usize, usize)>;

pub(crate) fn index_of(shape: &[usize], mut position: usize) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (index[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    index
}

fn position_of(shape: &[usize], index: impl IntoIterator<Item = usize>) -> usize {
    index.into_iter().zip(shape).fold(0, |position, (index, len)| position * len + index)
}

pub(crate) fn indices(slice: AxisSlice) -> Vec<usize> {
    (0..slice.len as isize).map(|i| slice.start.wrapping_add_signed(i * slice.step)).collect()
}

pub(crate) fn elements_of(shape: &Shape, slices: &[AxisSlice]) -> Elements {
    let lists: Vec<_> = slices.iter().copied().map(indices).collect();
    let inside = |&at: &usize| index_of(shape, at).iter().zip(&lists).all(|(i, list)| list.contains(i));
    (0..shape.element_count()).filter(inside).collect()
}

pub(crate) fn shape(rng: &mut Rng) -> Shape {
    let rank = rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4]).unwrap();
    let longest = [1, 90, 14, 7, 4][rank];
    (0..rank).map(|_| if rng.u8(..40) == 0 { 0 } else { rng.usize(1..=longest) }).collect()
}

/// Another shape with as many elements.
fn refactored(rng: &mut Rng, shape: &Shape) -> Shape {
    let mut rest = shape.element_count();
    let mut dims = Vec::new();
    for _ in 0..rng.usize(..4) {
        let divisors: Vec<_> = (1..=rest.max(2)).filter(|&d| rest.is_multiple_of(d)).collect();
        dims.push(rng.choice(divisors).unwrap());
        rest /= dims[dims.len() - 1];
    }
    dims.extend((rest != 1).then_some(rest));
    dims.into()
}

fn slices(rng: &mut Rng, shape: &Shape) -> Vec<AxisSlice> {
    let slice = |&len: &usize| {
        if len == 0 || rng.u8(..3) == 0 {
            return (0..len).into();
        }
        let (skip, step) =
            (rng.usize(..=len / 3).min(len - 1), rng.choice([1, 1, 1, 2, 2, 3, 5, 7]).unwrap());
        let most = (len - 1 - skip) / step + 1;
        let count = if rng.u8(..50) == 0 { 0 } else { rng.usize(most.div_ceil(2)..=most) };
        match rng.u8(..4) {
            0 => AxisSlice { start: len - 1 - skip, step: -(step as isize), len: count },
            _ => AxisSlice { start: skip, step: step as isize, len: count },
        }
    };
    shape.iter().map(slice).collect()
}

/// Strided boxes of the shape or of reshapes of it, joined by random operations.
pub(crate) fn region(rng: &mut Rng, shape: &Shape, depth: u32) -> (Region, Elements) {
    if depth == 0 || rng.u8(..4) == 0 {
        let other = if rng.bool() { refactored(rng, shape) } else { shape.clone() };
        let slices = slices(rng, &other);
        let region = Region::from_slices(&other, &slices).unwrap().reshaped(shape).unwrap();
        return (region, elements_of(&other, &slices));
    }
    let ((a, in_a), (b, in_b)) = (region(rng, shape, depth - 1), region(rng, shape, depth - 1));
    match rng.u8(..4) {
        0 => (a.intersection(&b).unwrap(), &in_a & &in_b),
        1 => (a.difference(&b).unwrap(), &in_a - &in_b),
        _ => (a.union(&b).unwrap(), &in_a | &in_b),
    }
}

/// The pairs of a view, from the source index of each target index.
fn gathered(map: RegionMap, source_of: impl Fn(Vec<usize>) -> Vec<usize>) -> (RegionMap, Pairs) {
    let pair = |at| (position_of(map.source(), source_of(index_of(map.target(), at))), at);
    let pairs = (0..map.target().element_count()).map(pair).collect();
    (map, pairs)
}

fn placed(map: RegionMap, offsets: &[usize]) -> (RegionMap, Pairs) {
    let moved = |index: Vec<usize>| index.iter().zip(offsets).map(|(i, offset)| i + offset).collect();
    let (_, pairs) = gathered(map.inverse(), moved);
    (map, pairs.into_iter().map(|(target, source)| (source, target)).collect())
}

pub(crate) fn view(rng: &mut Rng, source: &Shape) -> (RegionMap, Pairs) {
    let (rank, small) = (source.len(), source.element_count() < 120);
    match rng.u8(..12) {
        0..3 => {
            let order = Permutation::sorted_by_key(rank, {
                let keys: Vec<_> = (0..rank).map(|_| rng.u32(..)).collect();
                move |axis| keys[axis]
            });
            gathered(RegionMap::transpose(source, &order).unwrap(), |i| order.inverse().apply(&i).unwrap())
        }
        3..5 => {
            let slices = slices(rng, source);
            let pick = |index: Vec<usize>| index.iter().zip(&slices).map(|(&i, &s)| indices(s)[i]).collect();
            gathered(RegionMap::slice(source, &slices).unwrap(), pick)
        }
        5 if rank > 0 => {
            let axis = rng.usize(..rank);
            gathered(RegionMap::reverse(source, &[axis]).unwrap(), |mut index| {
                index[axis] = source[axis] - 1 - index[axis];
                index
            })
        }
        6 if small => {
            let added = rng.usize(..2);
            let target: Shape = [1]
                .repeat(added)
                .iter()
                .chain(source.iter())
                .map(|&len| if len == 1 { rng.usize(1..4) } else { len })
                .collect();
            let pick = |index: Vec<usize>| {
                index[added..].iter().zip(source.iter()).map(|(i, len)| i % len).collect()
            };
            gathered(RegionMap::broadcast(source, target).unwrap(), pick)
        }
        7 if small => {
            let offsets: Vec<_> = (0..rank).map(|_| rng.usize(..2)).collect();
            let target: Shape = (0..rank).map(|axis| source[axis] + offsets[axis] + rng.usize(..2)).collect();
            placed(RegionMap::place(source, target, &offsets).unwrap(), &offsets)
        }
        8 if small && rank > 0 => {
            let axis = rng.usize(..rank);
            let halves = RegionMap::concat([source, source], axis).unwrap();
            gathered(halves[0].union(&halves[1]).unwrap(), |mut index| {
                index[axis] %= source[axis];
                index
            })
        }
        9 => {
            let (region, elements) = region(rng, source, 1);
            (RegionMap::filter(&region), elements.into_iter().map(|at| (at, at)).collect())
        }
        _ => {
            let map = RegionMap::reshape(source, refactored(rng, source)).unwrap();
            (map, (0..source.element_count()).map(|at| (at, at)).collect())
        }
    }
}

pub(crate) fn reads(rng: &mut Rng, input: &Shape) -> (RegionMap, Pairs) {
    let mut output = if rng.u8(..4) == 0 { vec![2] } else { Vec::new() };
    let mut rules = vec![Reads::All; input.len()];
    let mut order: Vec<_> = (0..input.len()).collect();
    rng.shuffle(&mut order);
    for own in order {
        let (axis, len) = (output.len(), input[own]);
        let [stride, dilation, size, outputs] = [3, 3, 4, 2].map(|most| rng.usize(1..=most));
        let inputs = (1..=rng.usize(1..4)).rfind(|&block| len.is_multiple_of(block)).unwrap();
        let (rule, out) = match rng.u8(..6) {
            0 => continue,
            1 => (Reads::Same(axis), if len == 1 { 3 } else { len }),
            2 => (Reads::Groups { axis, outputs, inputs }, len / inputs * outputs),
            _ => {
                let window = Reads::Window { axis, stride, dilation, size, padding: rng.usize(..4) };
                (window, len / stride + rng.usize(..2))
            }
        };
        rules[own] = rule;
        output.push(out);
    }
    let map = RegionMap::reads(input, output, rules.clone()).unwrap();
    let allows = |rule: Reads, len: usize, i: usize, out: &[usize]| match rule {
        Reads::Same(axis) => len == 1 || i == out[axis],
        Reads::Groups { axis, outputs, inputs } => i / inputs == out[axis] / outputs,
        Reads::Window { axis, stride, dilation, size, padding } => {
            (0..size).any(|tap| out[axis] * stride + tap * dilation == i + padding)
        }
        _ => true,
    };
    let listed = |shape: &Shape| (0..shape.element_count()).map(|at| index_of(shape, at)).collect::<Vec<_>>();
    let (ins, outs) = (listed(input), listed(map.target()));
    let all = (0..ins.len()).flat_map(|from| (0..outs.len()).map(move |to| (from, to)));
    let read = |&(from, to): &(usize, usize)| {
        (0..input.len()).all(|k| allows(rules[k], input[k], ins[from][k], &outs[to]))
    };
    (map, all.filter(read).collect())
}

/// A few steps in series.
pub(crate) fn chain(rng: &mut Rng, source: &Shape, steps: usize, computing: bool) -> (RegionMap, Pairs) {
    let mut map = RegionMap::identity(source);
    let mut pairs: Pairs = (0..source.element_count()).map(|at| (at, at)).collect();
    for _ in 0..steps {
        let computes = computing && rng.bool() && map.target().element_count() < 150;
        let (next, next_pairs) = if computes { reads(rng, map.target()) } else { view(rng, map.target()) };
        map = map.then(&next).unwrap();
        pairs = series(&pairs, &next_pairs);
    }
    (map, pairs)
}

pub(crate) fn series(first: &Pairs, second: &Pairs) -> Pairs {
    let onward = |&(from, middle)| second.range((middle, 0)..(middle + 1, 0)).map(move |&(_, to)| (from, to));
    first.iter().flat_map(onward).collect()
}

pub(crate) fn inverse(pairs: &Pairs) -> Pairs {
    pairs.iter().map(|&(from, to)| (to, from)).collect()
}

pub(crate) fn image(pairs: &Pairs, sources: &Elements) -> Elements {
    pairs.iter().filter(|(from, _)| sources.contains(from)).map(|&(_, to)| to).collect()
}
