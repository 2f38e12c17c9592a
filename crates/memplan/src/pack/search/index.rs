//! Which rectangles are live together, and which offsets pins rule out.

use std::ops::Range;

use crate::pack::problem::Problem;

/// The most entries of the index, and the most pairs of rectangles that are live together. The trail of
/// a search grows with both.
const MOST_ENTRIES: i64 = 1 << 23;

pub(super) struct Index {
    /// For each section, the rectangles that are live in it.
    live: Vec<Vec<u32>>,
    /// The rectangles by their first section, and where each section's begin.
    by_start: Vec<u32>,
    first_starting: Vec<usize>,
    /// For each item, the offsets at which it would hit a pinned one, by their starts.
    barred: Vec<Vec<Range<i64>>>,
}

impl Index {
    pub(super) fn new(problem: &Problem) -> Option<Self> {
        let rectangles = &problem.rectangles;
        let counts = problem.section_totals(|_| 1);
        let pairs = rectangles.iter().map(|rectangle| counts[rectangle.start]);
        if counts.iter().copied().chain(pairs).sum::<i64>() > MOST_ENTRIES {
            return None;
        }
        let mut live: Vec<_> = counts.into_iter().map(|count| Vec::with_capacity(count as usize)).collect();
        let mut by_start: Vec<u32> = (0..rectangles.len() as u32).collect();
        by_start.sort_by_key(|&rectangle| rectangles[rectangle as usize].start);
        for &rectangle in &by_start {
            live[rectangles[rectangle as usize].sections()].iter_mut().for_each(|list| list.push(rectangle));
        }
        let first_starting = (0..=problem.sections)
            .map(|section| {
                by_start.partition_point(|&rectangle| rectangles[rectangle as usize].start < section)
            })
            .collect();
        let mut index = Self { live, by_start, first_starting, barred: Vec::new() };
        index.barred = index.barred_by_pins(problem);
        Some(index)
    }

    fn barred_by_pins(&self, problem: &Problem) -> Vec<Vec<Range<i64>>> {
        let mut barred = vec![Vec::new(); problem.items.len()];
        for pinned in &problem.rectangles {
            let Some(pin) = problem.items[pinned.item].pin else { continue };
            let neighbours =
                self.live_during(pinned.sections()).map(|rectangle| &problem.rectangles[rectangle]);
            for rectangle in neighbours.filter(|rectangle| problem.items[rectangle.item].pin.is_none()) {
                barred[rectangle.item]
                    .push(pin + pinned.low - rectangle.high + 1..pin + pinned.high - rectangle.low);
            }
        }
        barred.iter_mut().for_each(|ranges| ranges.sort_unstable_by_key(|range| range.start));
        barred
    }

    /// The lowest offset from `offset` on that is aligned and clear of pinned items.
    pub(super) fn next_allowed(&self, problem: &Problem, item: usize, offset: i64) -> i64 {
        let align = |offset| problem.items[item].align(offset);
        let skip =
            |offset, barred: &Range<i64>| if barred.contains(&offset) { align(barred.end) } else { offset };
        self.barred[item].iter().fold(align(offset), skip)
    }

    pub(super) fn live_in(&self, section: usize) -> impl ExactSizeIterator<Item = usize> {
        self.live[section].iter().map(|&rectangle| rectangle as usize)
    }

    /// Each rectangle that is live in any of `sections`, once.
    pub(super) fn live_during(&self, sections: Range<usize>) -> impl Iterator<Item = usize> {
        let later =
            &self.by_start[self.first_starting[sections.start + 1]..self.first_starting[sections.end]];
        self.live[sections.start].iter().chain(later).map(|&rectangle| rectangle as usize)
    }
}
