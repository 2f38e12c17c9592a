//! `Layout` against plain lists of addresses, over random chains of views.

use std::collections::BTreeSet;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensor::{AxisSlice, Layout, Permutation, Shape};

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    let extend = |all: Vec<Vec<usize>>, &len| {
        all.iter().flat_map(|index| (0..len).map(move |i| [&index[..], &[i]].concat())).collect()
    };
    shape.iter().fold(vec![Vec::new()], extend)
}

struct Addresses {
    shape: Vec<usize>,
    list: Vec<usize>,
}

impl Addresses {
    fn view(&self, shape: Vec<usize>, source: impl Fn(Vec<usize>) -> Vec<usize>) -> Self {
        let flat = |index: Vec<usize>| index.iter().zip(&self.shape).fold(0, |flat, (i, len)| flat * len + i);
        Self {
            list: indices(&shape).into_iter().map(|index| self.list[flat(source(index))]).collect(),
            shape,
        }
    }

    fn follow(&self, offset: usize, strides: &[isize]) -> bool {
        let distance = |index: &Vec<usize>| index.iter().zip(strides).map(|(&i, s)| i as isize * s).sum();
        indices(&self.shape)
            .iter()
            .map(|index| offset.wrapping_add_signed(distance(index)))
            .eq(self.list.clone())
    }

    fn is_strided(&self) -> bool {
        let stride = |axis: usize| match self.list.get(self.shape[axis + 1..].iter().product::<usize>()) {
            Some(&next) => next as isize - self.list[0] as isize,
            None => 0,
        };
        self.list.is_empty() || self.follow(self.list[0], &Vec::from_iter((0..self.shape.len()).map(stride)))
    }
}

/// The same random view of both. `None` if it does not exist, or has no layout.
fn random_view(layout: &Layout, old: &Addresses, rng: &mut Rng) -> Option<(Layout, Addresses)> {
    let mut shape = old.shape.clone();
    match rng.u8(..4) {
        0 => {
            let mut axes = Vec::from_iter(0..shape.len());
            rng.shuffle(&mut axes);
            let order = Permutation::new(axes.clone()).unwrap();
            let back = |index: Vec<usize>| order.inverse().apply(&index).unwrap();
            Some((
                layout.transposed(&order).unwrap(),
                old.view(axes.iter().map(|&a| shape[a]).collect(), back),
            ))
        }
        1 => {
            let axis = rng.choice(0..shape.len())?;
            let (start, step, len) =
                (rng.usize(..=shape[axis]), rng.isize(-2..=2), rng.usize(..=shape[axis]));
            let at = |i: usize| start.wrapping_add_signed(i as isize * step);
            let sliced = layout.sliced(axis, AxisSlice { start, step, len });
            assert_eq!(sliced.is_some(), step != 0 && (0..len).all(|i| at(i) < shape[axis]));
            shape[axis] = len;
            let back = |mut index: Vec<usize>| {
                index[axis] = at(index[axis]);
                index
            };
            Some((sliced?, old.view(shape, back)))
        }
        2 if old.list.len() < 50 && shape.len() < 5 => {
            shape.insert(0, 1);
            shape.iter_mut().filter(|len| **len == 1).for_each(|len| *len = rng.usize(1..3));
            let back =
                |index: Vec<usize>| index[1..].iter().zip(&old.shape).map(|(i, len)| i % len).collect();
            Some((layout.broadcast(&shape).unwrap(), old.view(shape, back)))
        }
        _ => {
            shape = vec![old.list.len()];
            for len in [rng.usize(1..5), rng.usize(1..5)] {
                if shape[0].is_multiple_of(len) {
                    shape[0] /= len;
                    shape.push(len);
                }
            }
            let (reshaped, new) = (layout.reshaped(&shape), Addresses { shape, list: old.list.clone() });
            assert_eq!(reshaped.is_some(), new.is_strided(), "{layout:?} as {:?}", new.shape);
            Some((reshaped?, new))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7), cases: 1000, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn views_place_each_element_where_a_list_does(shape in prop::collection::vec(1..7_usize, 0..4), seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let mut layout = Layout::dense(shape.clone());
        let mut addresses = Addresses { list: (0..shape.iter().product()).collect(), shape };
        for _ in 0..10 {
            let Some(view) = random_view(&layout, &addresses, &mut rng) else { continue };
            (layout, addresses) = view;
            let (list, set) = (&addresses.list, BTreeSet::from_iter(addresses.list.clone()));
            prop_assert_eq!(&layout.shape()[..], &addresses.shape[..]);
            prop_assert!(layout.positions().eq(list.clone()) && addresses.follow(layout.offset(), layout.strides()));
            prop_assert_eq!(layout.span(), set.first().zip(set.last()).map_or(0..0, |(&low, high)| low..high + 1));
            prop_assert_eq!(layout.repeats(), set.len() < list.len());
            prop_assert_eq!(layout.is_dense(), list.windows(2).all(|pair| pair[0] + 1 == pair[1]));
            prop_assert_eq!(layout == Layout::dense(layout.shape()), list.iter().copied().eq(0..list.len()));
        }
    }
}

#[test]
fn an_ordered_layout_nests_its_axes_as_asked() {
    let channels_last = Permutation::new([1, 2, 0]).unwrap();
    let layout = Layout::ordered([2, 3, 4], &channels_last).unwrap();
    assert_eq!((layout.strides(), layout.axis_order()), (&[1, 8, 2][..], channels_last));
}

#[test]
fn views_that_do_not_fit_have_no_layout() {
    let layout = Layout::dense([2, 3]);
    assert_eq!(layout.transposed(&Permutation::identity(3)), None);
    assert_eq!(layout.sliced(2, (0..1).into()), None);
    assert_eq!(layout.sliced(1, AxisSlice { start: usize::MAX, step: isize::MAX, len: usize::MAX }), None);
    assert_eq!([layout.broadcast([3]), layout.broadcast([4, 3]), layout.reshaped([5])], [None, None, None]);
}

#[test]
fn shapes_broadcast_and_permutations_compose() {
    assert_eq!(Shape::from([0, 1]).broadcast(&[2, 1, 3]), Some([2, 0, 3].into()));
    assert_eq!(Shape::from([2]).broadcast(&[3]), None);
    let (rotate, swap) = (Permutation::new([2, 0, 1]).unwrap(), Permutation::new([1, 0, 2]).unwrap());
    assert_eq!(rotate.then(&swap).unwrap().apply(&['a', 'b', 'c']), Some(String::from("acb")));
    assert!(Permutation::new([0, 0]).is_err() && Permutation::new([1]).is_err());
}
