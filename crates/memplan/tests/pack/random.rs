//! Random problems with every feature.

use memplan::pack::{Options, PackError, pack};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::oracle::{Spec, assert_legal, buffers, can_fit, pins_collide};

prop_compose! {
    fn spec(times: i64, sizes: u64)(
        start in -2..times,
        windows in prop::collection::vec(weighted(0.2, (0..sizes, 0..sizes)), 0..5),
        size in 0..sizes,
        alignment in weighted(0.3, 2..5u64),
        pin in weighted(0.08, 0..4u64),
        hint in weighted(0.1, 0..20u64),
    ) -> Spec {
        let lifetime = start..start + windows.len() as i64;
        let alignment = alignment.unwrap_or(1);
        let windows = (start..).zip(windows).filter_map(|(time, bytes)| {
            bytes.map(|(a, b)| (time..time + 1, a.min(b).min(size)..a.max(b).min(size)))
        });
        let pin = pin.map(|pin| pin * alignment);
        Spec { alignment, pin, hint, windows: windows.collect(), ..Spec::new(lifetime, size) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn packings_are_legal_and_bounds_are_true(specs in prop::collection::vec(spec(3, 5), 0..8)) {
        match pack(&buffers(&specs), &Options::default().work_limit(100_000)) {
            Ok(packing) => {
                assert_legal(&specs, &packing);
                let below = packing.lower_bound().checked_sub(1);
                prop_assert!(!below.is_some_and(|capacity| can_fit(&specs, capacity, &mut Vec::new())));
            }
            Err(PackError::PinsCollide(a, b)) => prop_assert!(pins_collide(&[specs[a].clone(), specs[b].clone()])),
            Err(error) => panic!("{error}"),
        }
    }
}
