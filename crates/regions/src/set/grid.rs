//! Reading a set of flat positions as indices along axes.

use num_integer::gcd;
use smallvec::SmallVec;

use super::{Bounded, Set, Work};

/// `len` values, `step` apart, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Progression {
    pub(crate) len: usize,
    pub(crate) step: usize,
}

impl Progression {
    /// The distance from the first value to the last.
    pub(crate) fn extent(self) -> usize {
        (self.len - 1) * self.step
    }
}

/// Indices along one axis: `start` plus one value from each progression, outermost first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Indices {
    pub(crate) start: usize,
    /// None has length one.
    pub(crate) levels: SmallVec<[Progression; 1]>,
}

impl Indices {
    fn single(start: usize) -> Self {
        Self { start, levels: SmallVec::new() }
    }

    pub(crate) fn last(&self) -> usize {
        self.start + self.levels.iter().map(|level| level.extent()).sum::<usize>()
    }

    fn repeated(mut self, outer: Progression) -> Self {
        match self.levels.first_mut() {
            _ if outer.len == 1 => {}
            Some(inner) if inner.len * inner.step == outer.step => inner.len *= outer.len,
            _ => self.levels.insert(0, outer),
        }
        self
    }

    /// Both as one progression, if `next` carries on from these.
    fn joined(&self, next: &Self) -> Option<Self> {
        let gap = next.start.checked_sub(self.last())?;
        let len = |indices: &Self| match indices.levels[..] {
            [] => Some(1),
            [level] if level.step == gap => Some(level.len),
            _ => None,
        };
        Some(Self::single(self.start).repeated(Progression { len: len(self)? + len(next)?, step: gap }))
    }
}

/// Every combination of the indices of each axis.
pub(crate) type Grid = Vec<Indices>;

impl Set {
    /// The indices `i`, as disjoint grids, for which the set holds `sum(i[k] * axes[k].step)`.
    /// Each step must clear all the later axes.
    pub(crate) fn grids(&self, axes: &[Progression], work: &mut Work) -> Bounded<Vec<Grid>> {
        let Some((axis, inner_axes)) = axes.split_first() else {
            return Ok(if self.holds(0) { vec![Grid::new()] } else { Vec::new() });
        };
        let end = axes.iter().map(|axis| axis.extent()).sum::<usize>() + 1;
        let mut groups: Vec<(Indices, Vec<Grid>)> = Vec::new();
        for (rows, content) in self.window(0..end, work)?.rows(axis.step, work)? {
            let inner = content.grids(inner_axes, work)?;
            work.spend(inner.len())?;
            if let Some(last) = groups.last_mut().filter(|last| last.1 == inner)
                && let Some(joined) = last.0.joined(&rows)
            {
                last.0 = joined;
            } else if !inner.is_empty() {
                groups.push((rows, inner));
            }
        }
        let grids = groups.into_iter().flat_map(|(rows, inner)| {
            inner.into_iter().map(move |mut grid| {
                grid.insert(0, rows.clone());
                grid
            })
        });
        Ok(grids.collect())
    }

    /// Cuts the positions into rows of `width`, and lists rows that are alike with what each holds.
    fn rows(&self, width: usize, work: &mut Work) -> Bounded<Vec<(Indices, Self)>> {
        let mut found = Vec::new();
        let mut at = 0;
        while let Some(first) = self.first_from(at) {
            work.spend(1)?;
            let (row, index) = (first / width, self.run_from(first));
            at = row * width;
            let reach = self.reach(index);
            let rows_in_run = if reach.start <= at { reach.end / width - row } else { 0 };
            let period = self.runs[index].pattern.as_ref().map_or(1, |pattern| pattern.period);
            let cycle = period / gcd(period, width);

            // A block of rows that repeats, or else one that is short enough to have a finer pattern.
            let block = match rows_in_run / cycle {
                len @ 2.. => Progression { len, step: cycle },
                _ => Progression { len: 1, step: rows_in_run.min(period / width).max(1) },
            };
            let content = self.window(at..at + block.step * width, work)?;
            if block.step == 1 {
                found.push((Indices::single(row).repeated(block), content));
            } else {
                found.extend(content.rows(width, work)?.into_iter().map(|(mut rows, content)| {
                    rows.start += row;
                    (rows.repeated(block), content)
                }));
            }
            at += block.len * block.step * width;
        }
        Ok(found)
    }
}
