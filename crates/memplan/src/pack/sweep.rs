//! A greedy packer for problems too large to search, which fills memory from the bottom up.
//!
//! A level rises from one top of a placed buffer to the next. Whatever stretch of time is free at
//! that level is filled with the longest buffers that fit in it. Gaps are not used.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::problem::Problem;

/// The offsets, unless there are pins. Once `spend` says to stop, the remaining buffers are stacked on top.
pub(super) fn sweep(problem: &Problem, mut spend: impl FnMut(u64) -> bool) -> Option<Vec<i64>> {
    if problem.items.iter().any(|item| item.pin.is_some()) {
        return None;
    }
    let mut unplaced = Unplaced::new(problem);
    let mut offsets = vec![0; problem.items.len()];
    let mut tops = BinaryHeap::from([Reverse((0, 0, problem.sections))]);
    // From the start of each free stretch to its end. No unplaced buffer fits in any.
    let mut free = BTreeMap::new();
    while let Some(Reverse((level, mut start, mut end))) = tops.pop() {
        if !spend(std::mem::take(&mut unplaced.work)) {
            let top = tops.iter().map(|&Reverse((top, ..))| top).fold(level, i64::max);
            problem.stack(unplaced.remaining(), top, &mut offsets);
            break;
        }
        end = free.remove(&end).unwrap_or(end);
        if let Some((&earlier, _)) = free.range(..start).next_back().filter(|&(_, &until)| until == start) {
            free.remove(&earlier);
            start = earlier;
        }
        // The stretch goes on if the next top is flush with this one.
        let flush = tops.peek().is_some_and(|&Reverse((next, from, _))| (next, from) == (level, end));
        let mut stretches = vec![(start, end)];
        while let Some((start, end)) = stretches.pop() {
            let Some(item) = (!flush).then(|| unplaced.take_longest(start..end)).flatten() else {
                free.insert(start, end);
                continue;
            };
            let span = problem.span(item);
            offsets[item] = problem.items[item].align(level);
            tops.push(Reverse((offsets[item] + problem.items[item].size, span.start, span.end)));
            stretches.extend(
                [(start, span.start), (span.end, end)].into_iter().filter(|(start, end)| start < end),
            );
        }
    }
    Some(offsets)
}

/// Bounds on the spans of some items.
#[derive(Clone, Copy)]
struct Summary {
    first_start: usize,
    last_start: usize,
    first_end: usize,
    longest: usize,
}

impl Summary {
    const EMPTY: Self = Self { first_start: usize::MAX, last_start: 0, first_end: usize::MAX, longest: 0 };

    fn of(span: Range<usize>) -> Self {
        Self { first_start: span.start, last_start: span.start, first_end: span.end, longest: span.len() }
    }

    fn with(self, other: Self) -> Self {
        Self {
            first_start: self.first_start.min(other.first_start),
            last_start: self.last_start.max(other.last_start),
            first_end: self.first_end.min(other.first_end),
            longest: self.longest.max(other.longest),
        }
    }

    /// No span of these that lies within `stretch` is longer.
    fn longest_within(&self, stretch: &Range<usize>) -> usize {
        if self.last_start < stretch.start || self.first_end > stretch.end {
            return 0;
        }
        self.longest.min(stretch.end - self.first_start.max(stretch.start))
    }
}

/// A binary tree of summaries whose leaves are the items in the order of their spans.
struct Unplaced {
    items: Vec<usize>,
    nodes: Vec<Summary>,
    work: u64,
}

impl Unplaced {
    fn new(problem: &Problem) -> Self {
        let mut items: Vec<_> = (0..problem.items.len()).collect();
        items.sort_by_cached_key(|&item| {
            let span = problem.span(item);
            (span.start, Reverse(span.end), Reverse(problem.items[item].size))
        });
        let leaves = items.len().next_power_of_two();
        let mut nodes = vec![Summary::EMPTY; 2 * leaves];
        for (node, &item) in nodes[leaves..].iter_mut().zip(&items) {
            *node = Summary::of(problem.span(item));
        }
        for node in (1..leaves).rev() {
            nodes[node] = nodes[2 * node].with(nodes[2 * node + 1]);
        }
        Self { work: 500 * items.len() as u64, items, nodes }
    }

    fn remaining(&self) -> impl Iterator<Item = usize> {
        let leaves = self.nodes[self.nodes.len() / 2..].iter().zip(&self.items);
        leaves.filter(|(leaf, _)| leaf.longest > 0).map(|(_, &item)| item)
    }

    fn take_longest(&mut self, stretch: Range<usize>) -> Option<usize> {
        let mut best = (0, None);
        self.find_longest(1, &stretch, &mut best);
        let leaf = best.1?;
        self.nodes[leaf] = Summary::EMPTY;
        let mut node = leaf / 2;
        while node > 0 {
            self.nodes[node] = self.nodes[2 * node].with(self.nodes[2 * node + 1]);
            node /= 2;
        }
        Some(self.items[leaf - self.nodes.len() / 2])
    }

    /// Updates the best length and leaf from those under `node`.
    fn find_longest(&mut self, node: usize, stretch: &Range<usize>, best: &mut (usize, Option<usize>)) {
        self.work += 8;
        let length = self.nodes[node].longest_within(stretch);
        if length <= best.0 {
            return;
        }
        if node >= self.nodes.len() / 2 {
            *best = (length, Some(node));
        } else {
            self.find_longest(2 * node, stretch, best);
            self.find_longest(2 * node + 1, stretch, best);
        }
    }
}
