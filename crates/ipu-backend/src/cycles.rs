//! A time in cycles, by what the tiles spend it on.

use std::iter::Sum;
use std::ops::Add;

/// An estimate of how long something takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cycles {
    /// While the slowest tile computes, or copies within its own memory.
    pub compute: u64,
    /// While the tiles meet.
    pub sync: u64,
    /// While the busiest tile sends or receives, or data comes from another IPU or from remote memory.
    pub exchange: u64,
}

impl Cycles {
    /// All three together.
    pub fn total(&self) -> u64 {
        self.compute.saturating_add(self.sync).saturating_add(self.exchange)
    }

    pub(crate) fn times(self, count: u64) -> Self {
        let [compute, sync, exchange] =
            [self.compute, self.sync, self.exchange].map(|own| own.saturating_mul(count));
        Self { compute, sync, exchange }
    }
}

impl Add for Cycles {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            compute: self.compute.saturating_add(other.compute),
            sync: self.sync.saturating_add(other.sync),
            exchange: self.exchange.saturating_add(other.exchange),
        }
    }
}

impl Sum for Cycles {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::default(), Add::add)
    }
}
