//! A periodic pattern of indices.

/// Holds index `i` when `(i - phase) mod (on + off) < on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stripe {
    /// The length of each run that it holds.
    pub on: usize,
    /// The length of each gap.
    pub off: usize,
    /// Where one of the runs starts.
    pub phase: usize,
}
