//! Bad input, limits, and problems chosen for one feature each.

use std::ops::{ControlFlow, Range};

use fastrand::Rng;
use memplan::pack::{Buffer, Options, PackError, Packing, pack, pack_with};

use crate::generate::planted;

fn best(buffers: &[Buffer]) -> Packing {
    pack(buffers, &Options::default()).unwrap()
}

/// First fit is far from the best on these.
fn hard(count: usize) -> Vec<Buffer> {
    let rectangles = planted(&mut Rng::with_seed(1), count, 1000);
    rectangles.into_iter().map(|(times, bytes)| Buffer::new(times, bytes.end - bytes.start)).collect()
}

#[test]
fn bad_buffers_are_named() {
    let buffer = || Buffer::new(0..9, 8);
    for (bad, expected) in [
        (Buffer::new(Range { start: 3, end: 2 }, 8), PackError::BackwardLifetime(1)),
        (buffer().aligned(0), PackError::ZeroAlignment(1)),
        (buffer().aligned(8).pinned(12), PackError::MisalignedPin(1)),
        (buffer().with_gap(8..10), PackError::BadGap(1)),
        (buffer().with_gap(3..6).with_gap(1..4), PackError::BadGap(1)),
        (buffer().with_window(1..2, 4..9), PackError::BadWindow(1)),
        (Buffer::new(-5..1, 8).pinned(7), PackError::PinsCollide(0, 1)),
        (Buffer::new(0..1, u64::MAX), PackError::TooLarge(1)),
        (buffer().pinned(u64::MAX), PackError::TooLarge(1)),
    ] {
        assert_eq!(pack(&[buffer().pinned(0), bad], &Options::default()), Err(expected));
    }
}

#[test]
fn extreme_times_and_sizes_are_packed() {
    let huge = 1 << 58;
    let buffers = [Buffer::new(i64::MIN..1, huge), Buffer::new(0..i64::MAX, huge + 1).hinted(u64::MAX)];
    assert_eq!(best(&buffers).height(), 2 * huge + 1);
    assert!(pack(&buffers, &Options::default().capacity(u64::MAX)).unwrap().fits());
    assert_eq!(best(&[]).height(), 0);
}

#[test]
fn only_the_highest_buffer_saves_its_padding() {
    let buffers = [100, 65, 128].map(|size| Buffer::new(0..1, size).aligned(64));
    let packing = best(&buffers);
    assert_eq!((packing.height(), packing.lower_bound()), (256 + 65, 256 + 65));
}

#[test]
fn buffers_may_interlock() {
    // Each is above the other at some time, so neither can be laid on top of the other.
    let a = Buffer::new(0..2, 2).with_window(0..1, 0..1).with_window(1..2, 1..2);
    let b = Buffer::new(0..2, 2).with_window(0..1, 1..2).with_window(1..2, 0..1);
    assert_eq!(best(&[a, b]).offsets(), [0, 0]);
}

#[test]
fn a_capacity_that_cannot_be_met_still_gives_the_best_packing() {
    let packing = pack(&hard(60), &Options::default().capacity(999)).unwrap();
    assert_eq!((packing.fits(), packing.cannot_fit(), packing.height()), (false, true, 1000));
}

#[test]
fn a_search_proves_more_than_the_load() {
    let buffers = [Buffer::new(0..1, 2).pinned(1), Buffer::new(0..1, 2)];
    let packing = pack(&buffers, &Options::default().capacity(4)).unwrap();
    assert_eq!((packing.cannot_fit(), packing.lower_bound(), packing.height()), (true, 5, 5));
}

#[test]
fn a_hard_problem_is_solved_the_same_way_twice_and_at_once_from_hints() {
    let buffers = hard(150);
    let quick = Options::default().work_limit(0);
    assert!(pack(&buffers, &quick).unwrap().height() > 1000);
    let packing = best(&buffers);
    assert_eq!(packing.height(), 1000);
    assert_eq!(packing, best(&buffers));
    let hinted: Vec<_> =
        buffers.into_iter().zip(packing.offsets()).map(|(buffer, &at)| buffer.hinted(at)).collect();
    assert_eq!(pack(&hinted, &quick).unwrap().height(), 1000);
}

#[test]
fn the_work_limit_and_the_caller_stop_the_search() {
    let buffers = hard(2000);
    let limited = pack(&buffers, &Options::default().work_limit(10_000_000)).unwrap();
    assert!(!limited.is_optimal() && (10_000_000..12_000_000).contains(&limited.work()));

    let mut seen = Vec::new();
    let stopped = pack_with(&buffers, &Options::default(), |progress| {
        seen.push(*progress);
        if seen.len() < 5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    assert_eq!(seen.len(), 5);
    assert!(seen.is_sorted_by(|a, b| a.work < b.work && a.height >= b.height));
    assert!(stopped.unwrap().height() <= seen[4].height);
}

/// Tens of thousands are live at once.
fn long_lived() -> Vec<(Range<i64>, u64)> {
    let mut random = Rng::with_seed(0);
    let buffer = |_| {
        let start = random.i64(0..40_000);
        (start..start + random.i64(1..40_000), random.u64(1..1 << 20))
    };
    (0..40_000).map(buffer).collect()
}

#[track_caller]
fn assert_disjoint(buffers: &[(Range<i64>, u64)], packing: &Packing) {
    let events = buffers.iter().zip(packing.offsets()).flat_map(|((times, size), &offset)| {
        [(times.start, true, offset, offset + size), (times.end, false, offset, offset + size)]
    });
    let (mut events, mut live) = (events.collect::<Vec<_>>(), std::collections::BTreeMap::new());
    events.sort_unstable();
    for (_, is_start, low, high) in events {
        if is_start {
            assert!(live.range(..high).next_back().is_none_or(|(_, &end)| end <= low));
            live.insert(low, high);
        } else {
            live.remove(&low);
        }
    }
}

#[test]
fn a_crowded_problem_can_be_stopped_at_any_moment() {
    let specs = long_lived();
    let buffers: Vec<_> = specs.iter().map(|(times, size)| Buffer::new(times.clone(), *size)).collect();
    for stop_at in [0, 200_000_000, 600_000_000] {
        let mut seen = vec![0];
        let stopped = pack_with(&buffers, &Options::default(), |progress| {
            seen.push(progress.work);
            if progress.work < stop_at { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let gaps: Vec<_> = seen.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps[0] < 150_000_000 && gaps[1..].iter().all(|&gap| gap < 40_000_000), "{gaps:?}");
        assert_disjoint(&specs, &stopped.unwrap());
    }
    let first = pack(&buffers, &Options::default().work_limit(0)).unwrap();
    assert_disjoint(&specs, &first);
    assert!(first.height() < first.lower_bound() / 100 * 102);
}

#[test]
fn many_nested_buffers_need_no_search() {
    let buffers: Vec<_> =
        (0..50_000).flat_map(|i| [Buffer::new(i..100_000 - i, 8), Buffer::new(i..i + 1, 24)]).collect();
    let packing = best(&buffers);
    assert_eq!((packing.height(), packing.work()), (50_000 * 8 + 24, 0));
}
