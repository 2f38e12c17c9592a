//! The kinds of control flow.

/// How a [`Control`](crate::Control) runs its bodies.
///
/// A loop's inputs begin with the first values of what it carries from trip to trip. Its one body takes the
/// trip's number, an `i64` from zero on, and then those values. It gives their next values first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flow {
    /// Runs the first of two bodies if its first input, a `bool` with no axes, is true, and else the second.
    If,
    /// A loop of known length. Any further outputs of its body are stacked along a new first axis.
    For {
        /// How often the body runs.
        trips: usize,
        /// How many values are carried.
        carried: usize,
    },
    /// A loop that runs while the last value that it carries, a `bool` with no axes, is true.
    While {
        /// How many values are carried, the condition included.
        carried: usize,
    },
}

impl Flow {
    /// How many values go from one trip to the next.
    pub fn carried(self) -> usize {
        match self {
            Self::If => 0,
            Self::For { carried, .. } | Self::While { carried } => carried,
        }
    }

    /// How many of a body's inputs come before the captured ones.
    pub fn body_inputs(self) -> usize {
        if self == Self::If { 0 } else { self.carried().saturating_add(1) }
    }

    /// How many of the op's inputs come before the captured ones.
    pub fn op_inputs(self) -> usize {
        if self == Self::If { 1 } else { self.carried() }
    }
}
