//! The size limits of a scheduling problem, which its errors quote.

pub(crate) const MAX_OPS: usize = 1 << 24;
pub(crate) const MAX_BYTES: u64 = 1 << 60;
