//! Which pieces are live together.

use std::ops::Range;

use crate::pack::problem::Problem;

/// The most entries of the index, and the most pairs of pieces that are live together. The trail of
/// a search grows with both.
const MOST_ENTRIES: i64 = 1 << 23;

pub(super) struct Index {
    /// For each section, the pieces that are live in it.
    live: Vec<Vec<u32>>,
    /// The pieces by their first section, and where each section's begin.
    by_start: Vec<u32>,
    first_starting: Vec<usize>,
}

impl Index {
    pub(super) fn new(problem: &Problem) -> Option<Self> {
        let pieces = &problem.pieces;
        let counts = problem.section_totals(|_| 1);
        let pairs = pieces.iter().map(|piece| counts[piece.start]);
        if counts.iter().copied().chain(pairs).sum::<i64>() > MOST_ENTRIES {
            return None;
        }
        let mut live: Vec<_> = counts.into_iter().map(|count| Vec::with_capacity(count as usize)).collect();
        let mut by_start: Vec<u32> = (0..pieces.len() as u32).collect();
        by_start.sort_by_key(|&piece| pieces[piece as usize].start);
        for &piece in &by_start {
            live[pieces[piece as usize].sections()].iter_mut().for_each(|list| list.push(piece));
        }
        let first_starting = (0..=problem.sections)
            .map(|section| by_start.partition_point(|&piece| pieces[piece as usize].start < section))
            .collect();
        Some(Self { live, by_start, first_starting })
    }

    pub(super) fn live_in(&self, section: usize) -> impl ExactSizeIterator<Item = usize> {
        self.live[section].iter().map(|&piece| piece as usize)
    }

    /// Each piece that is live in any of `sections`, once.
    pub(super) fn live_during(&self, sections: Range<usize>) -> impl Iterator<Item = usize> {
        let later =
            &self.by_start[self.first_starting[sections.start + 1]..self.first_starting[sections.end]];
        self.live[sections.start].iter().chain(later).map(|&piece| piece as usize)
    }
}
