//! One edge of an order.

use std::fmt;

use ir_core::OpId;

/// One op runs before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Constraint {
    /// The op that runs first.
    pub before: OpId,
    /// The op that runs later.
    pub after: OpId,
    /// Whether the two should also be adjacent, or else as close as they can be.
    pub tied: bool,
}

impl Constraint {
    /// `before` runs at any time before `after`.
    pub fn new(before: OpId, after: OpId) -> Self {
        Self { before, after, tied: false }
    }

    /// `before` runs before `after`, and right before it where that is possible.
    pub fn tied(before: OpId, after: OpId) -> Self {
        Self { before, after, tied: true }
    }
}

impl From<(OpId, OpId)> for Constraint {
    fn from((before, after): (OpId, OpId)) -> Self {
        Self::new(before, after)
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}{}", self.before, self.after, if self.tied { " (tied)" } else { "" })
    }
}
