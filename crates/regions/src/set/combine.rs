//! Union, intersection and difference, as one sweep over both sets.

use std::ops::Range;
use std::sync::Arc;

use num_integer::gcd;

use super::{Bounded, MAX_LEN, Pattern, Set, Work};

/// Which positions of two sets to keep.
#[derive(Clone, Copy)]
pub(crate) enum Keep {
    Either,
    Both,
    FirstOnly,
}

impl Keep {
    fn keeps(self, in_first: bool, in_second: bool) -> bool {
        match self {
            Self::Either => in_first || in_second,
            Self::Both => in_first && in_second,
            Self::FirstOnly => in_first && !in_second,
        }
    }
}

/// What a set holds over a stretch of positions.
#[derive(Clone, Copy)]
enum Fill<'a> {
    Uniform(bool),
    Repeating(&'a Arc<Pattern>),
}

impl Set {
    pub(crate) fn combine(&self, other: &Self, keep: Keep, work: &mut Work) -> Bounded<Self> {
        let mut result = Self::default();
        let end = match keep {
            Keep::Either => self.span().end.max(other.span().end),
            Keep::Both => self.span().end.min(other.span().end),
            Keep::FirstOnly => self.span().end,
        };
        let mut at = 0;
        let (mut first, mut second) = (self.fill_at(0), other.fill_at(0));
        while at < end {
            work.spend(1)?;
            let until = first.1.min(second.1);
            result.push_combined(first.0, second.0, at..until.min(end), keep, work)?;
            at = until;
            if first.1 == at {
                first = self.fill_at(at);
            }
            if second.1 == at {
                second = other.fill_at(at);
            }
        }
        Ok(result)
    }

    /// The union of many sets. They are joined in pairs, so that no run is copied more than log n times.
    pub(crate) fn union_all(mut sets: Vec<Self>, work: &mut Work) -> Bounded<Self> {
        while sets.len() > 1 {
            let pairs = sets.chunks(2).map(|pair| match pair {
                [first, second] => first.combine(second, Keep::Either, work),
                _ => Ok(pair[0].clone()),
            });
            sets = pairs.collect::<Bounded<_>>()?;
        }
        Ok(sets.pop().unwrap_or_default())
    }

    /// The union of `len` copies, each shifted by `step` from the last. It takes log(len) unions.
    pub(crate) fn dilated(mut self, len: usize, step: isize, work: &mut Work) -> Bounded<Self> {
        let mut copies = 1;
        while copies < len {
            let added = copies.min(len - copies);
            self = self.combine(&self.shifted(step * added as isize, work)?, Keep::Either, work)?;
            copies += added;
        }
        Ok(self)
    }

    /// What the set holds from `at` on, and up to where.
    fn fill_at(&self, at: usize) -> (Fill<'_>, usize) {
        let index = self.run_from(at);
        let Some(run) = self.runs.get(index) else { return (Fill::Uniform(false), MAX_LEN) };
        let reach = self.reach(index);
        if at < reach.start {
            (Fill::Uniform(false), reach.start)
        } else {
            (run.pattern.as_ref().map_or(Fill::Uniform(true), Fill::Repeating), reach.end)
        }
    }

    fn push_combined(
        &mut self,
        first: Fill<'_>,
        second: Fill<'_>,
        range: Range<usize>,
        keep: Keep,
        work: &mut Work,
    ) -> Bounded<()> {
        let (pattern, keeps_held, keeps_rest) = match (first, second) {
            (Fill::Repeating(a), Fill::Repeating(b)) if a == b => (Some(a), keep.keeps(true, true), false),
            (Fill::Repeating(a), Fill::Repeating(b)) => {
                return self.push_interleaved(a, b, range, keep, work);
            }
            (Fill::Uniform(a), Fill::Uniform(b)) => (None, keep.keeps(a, b), false),
            (Fill::Repeating(a), Fill::Uniform(b)) => (Some(a), keep.keeps(true, b), keep.keeps(false, b)),
            (Fill::Uniform(a), Fill::Repeating(b)) => (Some(b), keep.keeps(a, true), keep.keeps(a, false)),
        };
        match (pattern, keeps_held, keeps_rest) {
            (_, true, true) => self.push(None, range, 0, work),
            (_, true, false) => self.push(pattern, range, 0, work),
            (Some(pattern), false, true) => {
                let rest = Self::range(0..pattern.period).combine(&pattern.cell, Keep::FirstOnly, work)?;
                self.push_repeats(rest, pattern.period, range, work)
            }
            _ => Ok(()),
        }
    }

    /// Two patterns repeat together at the least common multiple of their periods. If the range is
    /// too short for that to help, the longer period is unrolled.
    fn push_interleaved(
        &mut self,
        first: &Arc<Pattern>,
        second: &Arc<Pattern>,
        range: Range<usize>,
        keep: Keep,
        work: &mut Work,
    ) -> Bounded<()> {
        let common = (first.period / gcd(first.period, second.period)).checked_mul(second.period);
        let common = common.filter(|&common| common < range.len());
        let longer = first.period.max(second.period);
        let mut spell_out = |pattern: &Arc<Pattern>| -> Bounded<Self> {
            let mut set = Self::default();
            match common {
                Some(common) => set.push(Some(pattern), 0..common, 0, work)?,
                None if pattern.period == longer => set.push_unrolled(pattern, range.clone(), 0, work)?,
                None => set.push(Some(pattern), range.clone(), 0, work)?,
            }
            Ok(set)
        };
        let (first, second) = (spell_out(first)?, spell_out(second)?);
        let combined = first.combine(&second, keep, work)?;
        match common {
            Some(common) => self.push_repeats(combined, common, range, work),
            None => combined
                .runs
                .iter()
                .try_for_each(|run| self.push(run.pattern.as_ref(), run.start..run.end, 0, work)),
        }
    }
}
