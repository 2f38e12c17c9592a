//! The allowance of work that keeps every operation quick.

/// The work that any operation may do, in runs visited or made.
const BASE: usize = 1 << 15;
/// The work that it may add for each run of its operands.
const PER_RUN: usize = 64;

/// No exact answer was found within the allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OutOfWork;

pub(crate) type Bounded<T> = Result<T, OutOfWork>;

/// What is left of an allowance.
pub(crate) struct Work(usize);

impl Work {
    /// The allowance for operands that have this many runs.
    pub(crate) fn for_size(size: usize) -> Self {
        Self(BASE + PER_RUN * size)
    }

    /// A larger allowance, for a window: where its taps and stride do not line up, the edges are ragged.
    pub(crate) fn for_window(size: usize) -> Self {
        Self(16 * BASE + PER_RUN * size)
    }

    /// A smaller allowance, for work that only makes a description neater.
    pub(crate) fn for_tidying(size: usize) -> Self {
        Self(PER_RUN * (size + 8))
    }

    pub(crate) fn spend(&mut self, units: usize) -> Bounded<()> {
        self.0 = self.0.checked_sub(units).ok_or(OutOfWork)?;
        Ok(())
    }
}
