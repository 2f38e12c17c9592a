//! Sums of bounded multiples, and whether one can equal a given number.

use smallvec::SmallVec;

use crate::Fault;
use crate::limits::CASE_LIMIT;

/// Any of `0, stride, 2 * stride, ..., most * stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term {
    pub stride: i64,
    pub most: i64,
}

/// The set of numbers that are a sum of one choice from each term.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    /// By rising positive stride.
    terms: SmallVec<[Term; 6]>,
}

impl Sum {
    /// Merges terms whose sums leave no holes, so that a permuted dense layout becomes one term and
    /// two windows with the same pitch become two.
    pub(crate) fn new(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut sorted: SmallVec<[Term; 12]> =
            terms.into_iter().filter(|term| term.stride > 0 && term.most > 0).collect();
        sorted.sort_unstable();
        let mut terms = SmallVec::<[Term; 6]>::new();
        for term in sorted {
            match terms.last_mut() {
                Some(fine)
                    if term.stride <= fine.stride * (fine.most + 1) && term.stride % fine.stride == 0 =>
                {
                    fine.most += term.stride / fine.stride * term.most;
                }
                _ => terms.push(term),
            }
        }
        Self { terms }
    }

    pub(crate) fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub(crate) fn largest(&self) -> i64 {
        self.terms.iter().map(|term| term.stride * term.most).sum()
    }

    pub(crate) fn contains(&self, target: i64) -> Result<bool, Fault> {
        let largest = self.largest();
        Ok((0..=largest).contains(&target) && solve(&self.terms, largest, target, &mut 0)?)
    }
}

/// Tries each multiple of the coarsest stride that leaves the rest within reach. `target` is in
/// `0..=largest`. The depth is the number of terms, which the limit on element counts bounds.
fn solve(terms: &[Term], largest: i64, target: i64, cases: &mut u32) -> Result<bool, Fault> {
    let Some((coarsest, finer)) = terms.split_last() else { return Ok(true) };
    let rest = largest - coarsest.stride * coarsest.most;
    let fewest = ((target - rest).max(0) + coarsest.stride - 1) / coarsest.stride;
    let most = coarsest.most.min(target / coarsest.stride);
    if fewest < most && !remainders_allow(terms, largest, target) {
        return Ok(false);
    }
    for count in fewest..=most {
        *cases += 1;
        if *cases > CASE_LIMIT {
            return Err(Fault::TooIntricate);
        }
        if solve(finer, rest, target - count * coarsest.stride, cases)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The coarse terms sum to a multiple of their common divisor, so the fine ones must be able to make
/// up the remainder. This tells interleaved values apart without visiting their rows.
fn remainders_allow(terms: &[Term], largest: i64, target: i64) -> bool {
    let (mut divisor, mut rest) = (0, largest);
    terms.iter().rev().all(|term| {
        let mut other = term.stride;
        while other != 0 {
            (divisor, other) = (other, divisor % other);
        }
        rest -= term.stride * term.most;
        target % divisor <= rest
    })
}
