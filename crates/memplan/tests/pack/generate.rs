//! Problems with a known answer, for tests and benchmarks.

use std::ops::Range;

use fastrand::Rng;

/// About `count` rectangles of time and bytes that fill `height` at all times: again and again a few
/// neighbours die, and their bytes are cut anew.
pub(crate) fn planted(rng: &mut Rng, count: usize, height: u64) -> Vec<(Range<i64>, Range<u64>)> {
    let mut live = vec![(0, 0..height)];
    let mut dead = Vec::new();
    let mut time = 0;
    while dead.len() + live.len() < count {
        time += 1;
        let first = rng.usize(..live.len());
        let last = (first + rng.usize(..3)).min(live.len() - 1);
        let freed = live[first].1.start..live[last].1.end;
        let pieces = rng.usize(1..4) + usize::from(live.len().pow(2) < count);
        let mut cuts: Vec<_> =
            (1..pieces).map(|_| rng.u64(freed.clone())).chain([freed.start, freed.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let born = cuts.windows(2).map(|cut| (time, cut[0]..cut[1]));
        dead.extend(live.splice(first..=last, born).map(|(birth, bytes)| (birth..time, bytes)));
    }
    dead.extend(live.into_iter().map(|(birth, bytes)| (birth..time + 1, bytes)));
    rng.shuffle(&mut dead);
    dead
}
