//! Shapes far too large to list, checked at sample elements against `Layout`.

use fastrand::Rng;
use ir_core::{AxisSlice, Layout, Permutation, Shape};
use regions::{Region, RegionMap};

use crate::model::index_of;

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
    let longest = 1 << (60 / rank).min(rng.usize(8..80));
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
