//! Which bytes are taken during which sections.

use std::ops::Range;

use smallvec::SmallVec;

/// Sorted ranges of bytes that neither overlap nor touch.
#[derive(Clone, Default)]
pub(super) struct Taken(SmallVec<[(i64, i64); 2]>);

/// What a search of so many ranges costs beyond one of a short list, which stays in the cache.
pub(super) fn search_work(len: usize) -> u64 {
    const CACHED_LEVELS: u32 = 6;
    const WORK_PER_LEVEL: u64 = 60;
    WORK_PER_LEVEL * u64::from((len | 1).ilog2().saturating_sub(CACHED_LEVELS))
}

impl Taken {
    /// Returns whether any of the bytes were free.
    fn insert(&mut self, low: i64, high: i64, work: &mut u64) -> bool {
        let first = self.0.partition_point(|&(_, end)| end < low);
        // Ranges are moved about two to the nanosecond.
        *work += search_work(self.0.len()) + (self.0.len() - first).saturating_sub(128) as u64 / 2;
        let touched = self.0[first..].iter().take_while(|&&(start, _)| start <= high).count();
        if touched == 0 {
            self.0.insert(first, (low, high));
            return true;
        }
        let merged = (low.min(self.0[first].0), high.max(self.0[first + touched - 1].1));
        if touched > 1 {
            self.0.drain(first + 1..first + touched);
        }
        std::mem::replace(&mut self.0[first], merged) != merged
    }
}

/// A segment tree over sections. Neighbouring buffers merge into one range, so a crowded stretch of
/// time costs by its holes and not by its buffers.
pub(super) struct Occupancy {
    leaves: usize,
    /// For each node, bytes that were taken for the whole of its time.
    throughout: Vec<Taken>,
    /// For each node, the bytes of all that starts in its time.
    starting: Vec<Taken>,
}

impl Occupancy {
    pub(super) fn new(sections: usize) -> Self {
        let leaves = sections.next_power_of_two();
        let empty = vec![Taken::default(); 2 * leaves];
        Self { leaves, throughout: empty.clone(), starting: empty }
    }

    pub(super) fn clear(&mut self) {
        self.throughout.iter_mut().chain(&mut self.starting).for_each(|taken| taken.0.clear());
    }

    pub(super) fn take(&mut self, sections: Range<usize>, low: i64, high: i64, work: &mut u64) {
        // A node has all that its children have, so the climb ends where nothing is new.
        let mut node = self.leaves + sections.start;
        while node > 0 && self.starting[node].insert(low, high, work) {
            node /= 2;
        }
        tile(self.leaves, sections.start + 1..sections.end, |node| {
            self.throughout[node].insert(low, high, work);
        });
    }

    /// Calls `visit` with sorted lists of ranges that together are what is taken during `sections`:
    /// what starts in them, and what had started before.
    pub(super) fn taken_during<'a>(
        &'a self,
        sections: Range<usize>,
        mut visit: impl FnMut(&'a [(i64, i64)]),
    ) {
        let mut visit = |taken: &'a Taken| {
            if !taken.0.is_empty() {
                visit(&taken.0);
            }
        };
        let mut node = self.leaves + sections.start;
        while node > 0 {
            visit(&self.throughout[node]);
            node /= 2;
        }
        tile(self.leaves, sections, |node| visit(&self.starting[node]));
    }
}

/// Visits the fewest nodes whose times make up `sections`.
fn tile(leaves: usize, sections: Range<usize>, mut visit: impl FnMut(usize)) {
    let (mut left, mut right) = (leaves + sections.start, leaves + sections.end);
    while left < right {
        if left % 2 == 1 {
            visit(left);
        }
        if right % 2 == 1 {
            visit(right - 1);
        }
        (left, right) = (left.div_ceil(2), right / 2);
    }
}
