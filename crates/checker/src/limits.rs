//! Bounds on what the checker takes on.

/// Every size, count and address stays below this, so that sums of a few of them fit an `i64`.
pub(crate) const LARGEST: i64 = 1 << 60;

/// How many cases one question about strides may try. Such questions are NP-hard in general, but
/// slices, transposes and reshapes need a handful.
pub(crate) const CASE_LIMIT: u32 = 1 << 24;
