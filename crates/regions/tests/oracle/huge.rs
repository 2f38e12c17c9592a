//! Shapes far too large to list, checked at sample elements against `Layout`.

use fastrand::Rng;
use ir_core::{AxisSlice, Layout, Permutation, Shape};
use regions::{Reads, Region, RegionMap};

use crate::model::{Elements, index_of};

fn slices(rng: &mut Rng, shape: &Shape) -> Vec<AxisSlice> {
    let slice = |&len: &usize| {
        let (start, step) = (rng.usize(..len), rng.choice([1, 1, 1, -1, 2, -3, 1000]).unwrap());
        let most = if step < 0 { start } else { len - 1 - start } / isize::unsigned_abs(step) + 1;
        if rng.bool() {
            (0..len).into()
        } else {
            AxisSlice { start, step, len: rng.usize(most.div_ceil(2)..=most) }
        }
    };
    shape.iter().map(slice).collect()
}

fn holds(slice: &AxisSlice, index: usize) -> bool {
    let distance = index as isize - slice.start as isize;
    distance % slice.step == 0 && (0..slice.len as isize).contains(&(distance / slice.step))
}

fn step(rng: &mut Rng, shape: &Shape) -> (RegionMap, Layout) {
    let dense = Layout::dense(shape);
    let mut order: Vec<_> = (0..shape.len()).collect();
    rng.shuffle(&mut order);
    let order = Permutation::new(order).unwrap();
    match rng.u8(..5) {
        0..2 => (RegionMap::transpose(shape, &order).unwrap(), dense.transposed(&order).unwrap()),
        2..4 => {
            let slices = slices(rng, shape);
            let layout =
                slices.iter().enumerate().try_fold(dense, |layout, (axis, &s)| layout.sliced(axis, s));
            (RegionMap::slice(shape, &slices).unwrap(), layout.unwrap())
        }
        _ => {
            let target: Shape = order.apply(shape).unwrap();
            (RegionMap::reshape(shape, &target).unwrap(), Layout::dense(target))
        }
    }
}

pub(crate) fn check_views(rng: &mut Rng) {
    let rank = rng.usize(1..5);
    let longest = ((1_usize << (63 / rank)) - 1).min(1 << rng.usize(8..64));
    let source: Shape = (0..rank).map(|_| rng.usize(longest / 2..=longest)).collect();
    let (mut map, mut layouts, mut reshapes) = (RegionMap::identity(&source), Vec::new(), false);
    for _ in 0..4 {
        let (next, layout) = step(rng, map.target());
        reshapes |= layout.is_dense() && next.source() != next.target();
        map = map.then(&next).unwrap();
        layouts.push(layout);
    }
    let slices = slices(rng, &source);
    let image = map.forward(&Region::from_slices(&source, &slices).unwrap()).unwrap();
    assert!(image.is_exact() || reshapes, "{map}");
    let other = Region::from_slices(map.target(), &self::slices(rng, map.target())).unwrap();
    let (either, only) = (image.union(&other).unwrap(), image.difference(&other).unwrap());
    assert!(!either.is_exact() || !only.is_exact() || either.count() == only.count() + other.count());
    for _ in 0..20 {
        let target = rng.usize(..map.target().element_count());
        let origin = layouts.iter().rev().fold(target, |at, layout| {
            let index = index_of(layout.shape(), at).into_iter().zip(layout.strides());
            index.fold(layout.offset(), |at, (i, stride)| at.wrapping_add_signed(i as isize * stride))
        });
        let inside = slices.iter().zip(index_of(&source, origin)).all(|(slice, index)| holds(slice, index));
        let index = index_of(map.target(), target);
        assert!(image.contains_index(&index) == inside || (!inside && !image.is_exact()), "{map}");
        let point = Region::from_box(map.target(), &index.iter().map(|&i| i..i + 1).collect::<Vec<_>>());
        assert!(map.backward(&point.unwrap()).unwrap().positions().eq([origin]), "{map}");
    }
}

/// A box of a large convolution must map exactly, both ways, against each axis worked out by itself.
/// Only three ragged window axes at once may exceed the allowance.
pub(crate) fn check_windows(rng: &mut Rng) {
    let (mut input, mut output, mut rules) = (vec![1 << 30], vec![1 << 30], vec![Reads::Same(0)]);
    let (mut in_box, mut out_box) = (vec![5..1 << 29; 1], vec![5..1 << 29; 1]);
    let (mut read, mut readers) = (in_box[0].len(), out_box[0].len());
    for axis in 1..rng.usize(2..5) {
        let [stride, dilation, size, len] = [4, 6, 11, 300].map(|most| rng.usize(1..=most));
        let (padding, out) = (rng.usize(..size * dilation), len.div_ceil(stride));
        let [ins, outs] = [len, out].map(|len| {
            let start = if rng.bool() { 0 } else { rng.usize(..len) };
            start..if rng.bool() { len } else { rng.usize(start + 1..=len) }
        });
        let taps = |o: usize| (0..size).filter_map(move |k| (o * stride + k * dilation).checked_sub(padding));
        read *= outs.clone().flat_map(taps).filter(|&i| i < len).collect::<Elements>().len();
        readers *= (0..out).filter(|&o| taps(o).any(|i| ins.contains(&i))).count();
        rules.push(Reads::Window { axis, stride, dilation, size, padding });
        input.push(len);
        output.push(out);
        in_box.push(ins);
        out_box.push(outs);
    }
    let map = RegionMap::reads(input, output, rules).unwrap();
    let backward = map.backward(&Region::from_box(map.target(), &out_box).unwrap()).unwrap();
    let forward = map.forward(&Region::from_box(map.source(), &in_box).unwrap()).unwrap();
    for (image, count) in [(backward, read), (forward, readers)] {
        let may_be_rough = map.source().len() > 3 && image.count() >= count;
        assert!(if image.is_exact() { image.count() == count } else { may_be_rough }, "{map}");
    }
}
