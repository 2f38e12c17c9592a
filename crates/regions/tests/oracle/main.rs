//! Regions and maps against plain lists of elements. `PROPTEST_CASES` sets the length of the run.

mod huge;
mod model;

use std::hash::{BuildHasher, RandomState};

use fastrand::Rng;
use model::{Elements, Pairs};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regions::{Region, RegionIndex, RegionMap};

fn config() -> ProptestConfig {
    let cases = ProptestConfig::default().cases.max(1000);
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    }
}

#[track_caller]
fn check(region: &Region, elements: &Elements) {
    assert!(region.is_exact(), "{region}");
    assert_eq!(&region.positions().collect::<Elements>(), elements, "{region}");
    assert_eq!(region.count(), elements.len());
}

fn check_images(rng: &mut Rng, map: &RegionMap, pairs: &Pairs) {
    check(&map.domain(), &pairs.iter().map(|pair| pair.0).collect());
    check(&map.range(), &pairs.iter().map(|pair| pair.1).collect());
    assert_eq!(map.is_empty(), pairs.is_empty(), "{map}");
    for depth in [0, 0, 2] {
        let (sources, elements) = model::region(rng, map.source(), depth);
        check(&map.forward(&sources).unwrap(), &model::image(pairs, &elements));
        let (targets, elements) = model::region(rng, map.target(), depth);
        check(&map.backward(&targets).unwrap(), &model::image(&model::inverse(pairs), &elements));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn set_algebra(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let ((a, in_a), (b, in_b)) = (model::region(rng, &shape, 3), model::region(rng, &shape, 1));
        check(&a, &in_a);
        check(&a.complement(), &(0..shape.element_count()).filter(|at| !in_a.contains(at)).collect());
        assert_eq!(a.contains(&b), Ok(in_a.is_superset(&in_b)));
        assert_eq!(a.overlaps(&b), Ok(!in_a.is_disjoint(&in_b)));
        assert_eq!(a == b, in_a == in_b);
        for at in 0..shape.element_count() {
            assert_eq!(a.contains_index(&model::index_of(&shape, at)), in_a.contains(&at));
        }

        let rebuilt = a.difference(&b).unwrap().union(&a.intersection(&b).unwrap()).unwrap();
        let hasher = RandomState::new();
        assert_eq!((hasher.hash_one(&rebuilt), &rebuilt), (hasher.hash_one(&a), &a));
    }

    #[test]
    fn approximations_stay_supersets(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let mut widened = || {
            let ((region, elements), (extra, _)) = (model::region(rng, &shape, 1), model::region(rng, &shape, 0));
            (if rng.bool() { region.union(&extra).unwrap().into_approximate() } else { region }, elements)
        };
        let ((a, in_a), (b, in_b)) = (widened(), widened());
        let results = [a.union(&b), a.intersection(&b), a.difference(&b)].map(Result::unwrap);
        for (result, truth) in results.iter().zip([&in_a | &in_b, &in_a & &in_b, &in_a - &in_b]) {
            let found: Elements = result.positions().collect();
            assert!(if result.is_exact() { found == truth } else { found.is_superset(&truth) });
        }
        assert!(a.contains(&b) == Ok(false) || in_a.is_superset(&in_b));
        assert!(a.overlaps(&b) == Ok(true) || in_a.is_disjoint(&in_b));
    }

    #[test]
    fn boxes_and_slices(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let (region, elements) = model::region(rng, &shape, 2);
        let boxes = region.to_boxes().unwrap().into_iter().map(|b| b.to_slices());
        for pieces in [region.to_slices().unwrap(), boxes.collect()] {
            let mut all: Vec<_> = pieces.iter().flat_map(|piece| model::elements_of(&shape, piece)).collect();
            all.sort_unstable();
            assert!(all.iter().eq(&elements));
        }

        let bound = |axis| {
            let on_axis = || elements.iter().map(|&at| model::index_of(&shape, at)[axis]);
            Some(on_axis().min()?..on_axis().max()? + 1)
        };
        let bounds = elements.first().and_then(|_| (0..shape.len()).map(bound).collect());
        assert_eq!(region.bounding_box(), bounds);
        if let Some(hull) = region.bounding_slices().map(|slices| model::elements_of(&shape, &slices)) {
            assert!(hull.is_superset(&elements));
            assert_eq!(region.as_slices().is_some(), hull == elements);
        }
    }

    #[test]
    fn chains_of_views(seed: u64, steps in 1..8_usize) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let (map, pairs) = model::chain(rng, &shape, steps, false);
        check_images(rng, &map, &pairs);
        assert!(map.is_view(), "{map}");
    }

    #[test]
    fn chains_of_huge_views(seed: u64) {
        huge::check_views(&mut Rng::with_seed(seed));
    }

    #[test]
    fn huge_windows(seed: u64) {
        huge::check_windows(&mut Rng::with_seed(seed));
    }

    #[test]
    fn chains_of_reads(seed: u64, steps in 1..4_usize) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let (map, pairs) = model::chain(rng, &shape, steps, true);
        check_images(rng, &map, &pairs);
        assert!(!map.is_view() || map.range().count() == pairs.len(), "{map}");
    }

    #[test]
    fn maps_compare_by_their_pairs(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let mut there_and_back = || {
            let (map, pairs) = model::chain(rng, &shape, 2, seed.is_multiple_of(8));
            (map.then(&map.inverse()).unwrap(), model::series(&pairs, &model::inverse(&pairs)))
        };
        let ((a, in_a), (b, in_b)) = (there_and_back(), there_and_back());
        assert_eq!(a.contains(&b), Some(in_a.is_superset(&in_b)));
        assert_eq!(a.same_pairs(&b), Some(in_a == in_b));
        let both = a.union(&b).unwrap();
        assert_eq!(both.contains(&a), Some(true));
        check_images(rng, &both, &(&in_a | &in_b));
    }

    #[test]
    fn an_index_misses_nothing(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let shape = model::shape(rng);
        let regions: Vec<_> = (0..8).map(|key| model::region(rng, &shape, key % 2)).collect();
        let mut index = RegionIndex::new();
        regions.iter().enumerate().for_each(|(key, (region, _))| index.insert(key, region));
        index.remove(0, &regions[0].0);
        let found = index.candidates(&regions[0].0);
        assert!(!found.contains(&0));
        assert!((1..8).all(|key| found.contains(&key) || regions[key].1.is_disjoint(&regions[0].1)));
    }
}
