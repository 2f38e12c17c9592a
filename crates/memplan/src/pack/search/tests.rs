//! The search alone, with no quicker method to hide its faults, against the pairwise exact search.

use std::ops::ControlFlow;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Search;
use crate::pack::bound::lower_bound;
use crate::pack::exhaustive::Exhaustive;
use crate::pack::meter::{Meter, Verdict};
use crate::pack::problem::Problem;
use crate::pack::{Buffer, Progress};

/// As much is born at each time as dies, in other sizes, so there is often no packing at that load.
fn crowded(rng: &mut Rng, load: u64, constrained: bool) -> Vec<Buffer> {
    let (mut buffers, mut ends) = (Vec::new(), Vec::new());
    for time in 0..6 {
        ends.retain(|&(end, _)| end > time);
        let mut free = load - ends.iter().map(|&(_, size)| size).sum::<u64>();
        while free > rng.u64(..5) / 4 {
            let (end, size) = (time + rng.i64(1..4), rng.u64(2..6).min(free));
            let alignment = if constrained && rng.u8(..4) == 0 { rng.u64(2..4) } else { 1 };
            buffers.push(Buffer::new(time..end, size).aligned(alignment));
            ends.push((end, size));
            free -= size;
        }
    }
    if constrained {
        let pinned = buffers.swap_remove(rng.usize(..buffers.len()));
        buffers.push(pinned.aligned(1).pinned(rng.u64(..load / 2)));
    }
    buffers
}

fn decide(mut run: impl FnMut(&mut Meter) -> Verdict) -> Option<Vec<i64>> {
    let mut watch = |_: &Progress| ControlFlow::Continue(());
    let mut meter = Meter::new(Progress { height: 0, lower_bound: 0, work: 0 }, u64::MAX, &mut watch);
    loop {
        match run(&mut meter) {
            Verdict::Packed(offsets) => return Some(offsets),
            Verdict::Exhausted => return None,
            Verdict::Undecided => {}
        }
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
    fn it_gives_up_only_where_there_is_no_packing(seed: u64, load in 6..15u64, constrained: bool) {
        let problem = Problem::new(&crowded(&mut Rng::with_seed(seed), load, constrained)).unwrap();
        let (mut search, mut exact) = (Search::new(&problem).unwrap(), Exhaustive::new(&problem).unwrap());
        for capacity in lower_bound(&problem).. {
            let found = decide(|meter| search.run(capacity, meter));
            prop_assert_eq!(found.is_some(), decide(|meter| exact.run(capacity, meter)).is_some());
            if let Some(offsets) = found {
                prop_assert_eq!(problem.height(&offsets), capacity);
                break;
            }
        }
    }
}
