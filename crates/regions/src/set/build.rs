//! Making sets from left to right: windows, shifts and repeats.

use std::ops::Range;
use std::sync::Arc;

use super::grid::Progression;
use super::work::OutOfWork;
use super::{Bounded, Pattern, Run, Set, Work};

/// Limits on a pattern. They bound recursion, and the cost of walking parts that are shared.
const MAX_DEPTH: usize = 64;
const MAX_SIZE: usize = 1 << 18;

fn moved(range: Range<usize>, shift: isize) -> Range<usize> {
    range.start.wrapping_add_signed(shift)..range.end.wrapping_add_signed(shift)
}

impl Set {
    /// The positions `offset + sum(i[k] * axes[k].step)`. Each step must clear all the later axes.
    pub(crate) fn lattice(offset: usize, axes: &[Progression], work: &mut Work) -> Bounded<Self> {
        let mut set = Self::range(0..1);
        for axis in axes.iter().rev() {
            let end = (axis.len - 1) * axis.step + set.span().end;
            set = set.repeated(axis.step, 0..end, work)?;
        }
        if offset == 0 { Ok(set) } else { set.shifted(offset as isize, work) }
    }

    /// The positions in `range` whose remainder by `period` is in this set.
    pub(crate) fn repeated(self, period: usize, range: Range<usize>, work: &mut Work) -> Bounded<Self> {
        let mut set = Self::default();
        set.push_repeats(self, period, range, work)?;
        Ok(set)
    }

    /// Each position plus `shift`, less those that would be negative.
    pub(crate) fn shifted(&self, shift: isize, work: &mut Work) -> Bounded<Self> {
        let mut set = Self::default();
        set.push_part(self, shift.min(0).unsigned_abs()..self.span().end, shift, work)?;
        Ok(set)
    }

    /// The positions in `range`, counted from its start.
    pub(crate) fn window(&self, range: Range<usize>, work: &mut Work) -> Bounded<Self> {
        let mut set = Self::default();
        set.push_part(self, range.clone(), -(range.start as isize), work)?;
        Ok(set)
    }

    /// Appends the part of `source` in `range`, shifted.
    fn push_part(
        &mut self,
        source: &Self,
        range: Range<usize>,
        shift: isize,
        work: &mut Work,
    ) -> Bounded<()> {
        let runs = source.runs[source.run_from(range.start)..].iter();
        runs.take_while(|run| run.start < range.end).try_for_each(|run| {
            self.push(run.pattern.as_ref(), run.start.max(range.start)..run.end.min(range.end), shift, work)
        })
    }

    /// Appends the positions in `range` whose remainder by `period` is in `cell`.
    pub(super) fn push_repeats(
        &mut self,
        cell: Self,
        period: usize,
        range: Range<usize>,
        work: &mut Work,
    ) -> Bounded<()> {
        match &cell.runs[..] {
            [] => Ok(()),
            _ if cell.count == period => self.push(None, range, 0, work),
            [Run { pattern: Some(inner), .. }]
                if period.is_multiple_of(inner.period) && inner.count_below(period) == cell.count =>
            {
                self.push(Some(inner), range, 0, work)
            }
            _ => {
                let size = cell.size();
                let depth = 1 + cell.patterns().map(|inner| inner.depth).max().unwrap_or(0);
                if size > MAX_SIZE || depth > MAX_DEPTH {
                    return Err(OutOfWork);
                }
                self.push(Some(&Arc::new(Pattern { period, size, depth, cell })), range, 0, work)
            }
        }
    }

    /// Appends the positions in `range` that `pattern` holds (all, if there is none), shifted.
    pub(super) fn push(
        &mut self,
        pattern: Option<&Arc<Pattern>>,
        range: Range<usize>,
        shift: isize,
        work: &mut Work,
    ) -> Bounded<()> {
        work.spend(1)?;
        let Some(pattern) = pattern else {
            self.push_run(None, moved(range, shift));
            return Ok(());
        };
        let (range, period) = (pattern.first_from(range.start)..pattern.end_below(range.end), pattern.period);
        let turn = shift.rem_euclid(period as isize) as usize;
        if range.len() <= period {
            self.push_unrolled(pattern, range, shift, work)
        } else if turn == 0 {
            self.push_run(Some(pattern), moved(range, shift));
            Ok(())
        } else {
            let mut cell = Self::default();
            cell.push_part(&pattern.cell, period - turn..period, turn as isize - period as isize, work)?;
            cell.push_part(&pattern.cell, 0..period - turn, turn as isize, work)?;
            self.push_repeats(cell, period, moved(range, shift), work)
        }
    }

    /// Appends each repeat of `pattern` in `range` by itself, shifted.
    pub(super) fn push_unrolled(
        &mut self,
        pattern: &Pattern,
        range: Range<usize>,
        shift: isize,
        work: &mut Work,
    ) -> Bounded<()> {
        if range.is_empty() {
            return Ok(());
        }
        work.spend(range.len() / pattern.period)?;
        (range.start - range.start % pattern.period..range.end).step_by(pattern.period).try_for_each(|cell| {
            let part = range.start.saturating_sub(cell)..range.end - cell;
            self.push_part(&pattern.cell, part, shift.wrapping_add_unsigned(cell), work)
        })
    }

    fn push_run(&mut self, pattern: Option<&Arc<Pattern>>, Range { start, end }: Range<usize>) {
        if start >= end {
            return;
        }
        let below = |at| pattern.map_or(at, |pattern| pattern.count_below(at));
        let count_bias = self.count.wrapping_sub(below(start));
        self.count = count_bias.wrapping_add(below(end));
        match self.runs.last_mut() {
            // Equal biases mean that the pattern holds nothing in the gap.
            Some(last) if last.count_bias == count_bias && last.pattern.as_ref() == pattern => last.end = end,
            _ => self.runs.push(Run { start, end, count_bias, pattern: pattern.cloned() }),
        }
    }
}
