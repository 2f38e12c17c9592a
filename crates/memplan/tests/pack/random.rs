//! Random problems with every feature.

use memplan::pack::{Options, PackError, pack};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::generate::planted;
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
    fn tiny_problems_get_their_optimum_and_its_proof(specs in prop::collection::vec(spec(3, 5), 0..8)) {
        match pack(&buffers(&specs), &Options::default()) {
            Ok(packing) => {
                assert_legal(&specs, &packing);
                prop_assert!(packing.is_optimal());
                let below = packing.height().checked_sub(1);
                prop_assert!(!below.is_some_and(|capacity| can_fit(&specs, capacity, &mut Vec::new())));
            }
            Err(PackError::PinsCollide(a, b)) => prop_assert!(pins_collide(&[specs[a].clone(), specs[b].clone()])),
            Err(error) => panic!("{error}"),
        }
    }

    #[test]
    fn larger_problems_get_legal_packings(mut specs in prop::collection::vec(spec(12, 40), 20..50)) {
        specs.iter_mut().filter(|spec| spec.pin.is_some()).skip(1).for_each(|spec| spec.pin = None);
        let packing = pack(&buffers(&specs), &Options::default().work_limit(200_000)).unwrap();
        assert_legal(&specs, &packing);
        prop_assert!(packing.lower_bound() <= packing.height());
    }

    /// A wrong nogood would show as a proof that such a problem does not fit.
    #[test]
    fn a_planted_packing_is_found(seed: u64, count in 5..40usize, constrained: bool) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut specs = Vec::new();
        for (lifetime, bytes) in planted(&mut rng, count, 32) {
            let mut spec = Spec::new(lifetime, bytes.end - bytes.start);
            if constrained {
                spec.alignment = Some(rng.u64(1..5)).filter(|step| bytes.start % step == 0).unwrap_or(1);
                spec.pin = (rng.u8(..16) == 0).then_some(bytes.start);
            }
            specs.extend((rng.u8(..10) > 0).then_some(spec));
        }
        let packing = pack(&buffers(&specs), &Options::default().capacity(32)).unwrap();
        assert_legal(&specs, &packing);
        prop_assert!(packing.fits(), "{:?}", packing);
    }
}
