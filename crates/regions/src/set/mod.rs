//! Sets of flat positions, as nested repeating runs. They know no shape.

mod build;
pub(crate) mod combine;
pub(crate) mod grid;
mod work;

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub(crate) use work::{Bounded, Work};

/// Every position is below this, so the sum of two never overflows.
pub(crate) const MAX_LEN: usize = isize::MAX as usize;

/// Equal descriptions are equal sets, but one set may have several descriptions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Set {
    /// In ascending order, with no overlap between their spans.
    runs: SmallVec<[Run; 1]>,
    count: usize,
}

/// The positions in `start..end` that the pattern holds, or all of them. It holds both extremes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Run {
    start: usize,
    end: usize,
    /// Added, wrapping, to the pattern's count below a position, it gives the whole set's.
    count_bias: usize,
    /// Its period is less than `end - start`, so periods shrink with depth.
    pattern: Option<Arc<Pattern>>,
}

/// Holds `i` when `cell` holds `i % period`. The cell is neither empty nor full.
///
/// The phase is always zero. That keeps the patterns of one shape's boxes aligned with its rows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Pattern {
    period: usize,
    size: usize,
    depth: usize,
    cell: Set,
}

impl Pattern {
    fn count_below(&self, at: usize) -> usize {
        at / self.period * self.cell.count + self.cell.count_below(at % self.period)
    }

    fn first_from(&self, at: usize) -> usize {
        let within = at % self.period;
        at - within + self.cell.first_from(within).unwrap_or_else(|| self.period + self.cell.span().start)
    }

    /// Just past the last position below `at`, or zero.
    fn end_below(&self, at: usize) -> usize {
        let within = at % self.period;
        match self.cell.end_below(within) {
            0 => (at - within).checked_sub(self.period).map_or(0, |cell| cell + self.cell.span().end),
            end => at - within + end,
        }
    }
}

impl Set {
    pub(crate) fn range(range: Range<usize>) -> Self {
        if range.is_empty() {
            return Self::default();
        }
        let Range { start, end } = range;
        let run = Run { start, end, count_bias: start.wrapping_neg(), pattern: None };
        Self { runs: smallvec![run], count: end - start }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// From the first position to just past the last.
    pub(crate) fn span(&self) -> Range<usize> {
        self.runs.first().zip(self.runs.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// The number of runs in the description, at every depth.
    pub(crate) fn size(&self) -> usize {
        self.runs.len() + self.patterns().map(|pattern| pattern.size).sum::<usize>()
    }

    /// Whether there is one run at each depth, as for a strided box.
    pub(crate) fn is_simple(&self) -> bool {
        self.runs.len() <= 1 && self.patterns().all(|pattern| pattern.size == pattern.depth)
    }

    /// The periods of the first pattern at each depth.
    pub(crate) fn periods(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.patterns().next(), |outer| outer.cell.patterns().next()).map(|p| p.period)
    }

    fn patterns(&self) -> impl Iterator<Item = &Arc<Pattern>> {
        self.runs.iter().filter_map(|run| run.pattern.as_ref())
    }

    pub(crate) fn holds(&self, at: usize) -> bool {
        self.first_from(at) == Some(at)
    }

    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.first_from(0), |&at| self.first_from(at + 1))
    }

    /// The index of the first run that ends after `at`.
    fn run_from(&self, at: usize) -> usize {
        self.runs.partition_point(|run| run.end <= at)
    }

    fn first_from(&self, at: usize) -> Option<usize> {
        let run = self.runs.get(self.run_from(at))?;
        Some(match &run.pattern {
            Some(pattern) if at > run.start => pattern.first_from(at),
            _ => at.max(run.start),
        })
    }

    fn last_run_below(&self, at: usize) -> Option<&Run> {
        self.runs[..self.runs.partition_point(|run| run.start < at)].last()
    }

    fn end_below(&self, at: usize) -> usize {
        self.last_run_below(at).map_or(0, |run| match &run.pattern {
            Some(pattern) if at < run.end => pattern.end_below(at),
            _ => at.min(run.end),
        })
    }

    fn count_below(&self, at: usize) -> usize {
        self.last_run_below(at).map_or(0, |run| {
            let at = at.min(run.end);
            run.count_bias.wrapping_add(run.pattern.as_ref().map_or(at, |pattern| pattern.count_below(at)))
        })
    }

    /// The widest range over which the set equals the pattern of one run: the run and the gaps beside it.
    fn reach(&self, index: usize) -> Range<usize> {
        let run = &self.runs[index];
        let Some(pattern) = &run.pattern else { return run.start..run.end };
        let floor = self.runs[..index].last().map_or(0, |previous| previous.end);
        let ceiling = self.runs.get(index + 1).map_or(MAX_LEN, |next| next.start);
        pattern.end_below(run.start).max(floor)..pattern.first_from(run.end).min(ceiling)
    }

    /// A range that holds every position's remainder by `modulus`. The set must not be empty.
    pub(crate) fn span_modulo(&self, modulus: usize) -> Range<usize> {
        let spans = self.runs.iter().map(|run| match &run.pattern {
            _ if run.start / modulus == (run.end - 1) / modulus => {
                run.start % modulus..(run.end - 1) % modulus + 1
            }
            Some(pattern) if pattern.period.is_multiple_of(modulus) => pattern.cell.span_modulo(modulus),
            _ => 0..modulus,
        });
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }
}
