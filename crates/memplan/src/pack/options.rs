//! What to aim for, and how hard to try.

/// The goal and the limit of a packing. By default: the least height, within the default work limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Options {
    pub(super) capacity: Option<u64>,
    pub(super) work_limit: u64,
}

impl Options {
    /// Several seconds of search. A compiler that packs often wants a thousandth of it.
    pub const DEFAULT_WORK_LIMIT: u64 = 5_000_000_000;

    /// Stop at the first packing whose height is at most `bytes`. If there is proven to be none, look
    /// for the least height instead.
    pub fn capacity(self, bytes: u64) -> Self {
        Self { capacity: Some(bytes), ..self }
    }

    /// Stop after this much work, where a unit is very roughly a nanosecond. A first packing is made
    /// whatever the limit.
    pub fn work_limit(self, units: u64) -> Self {
        Self { work_limit: units, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { capacity: None, work_limit: Self::DEFAULT_WORK_LIMIT }
    }
}
