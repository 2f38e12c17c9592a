//! Lengths in a program.

use core::fmt;

/// The length of an axis, or a loop's trip count.
///
/// Offsets, strides and the arena are plain numbers, since they are planned for each size's [bound](Self::bound).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Size {
    /// The same in every run.
    Fixed(usize),
}

impl Size {
    /// The largest that it can be in any run.
    pub fn bound(&self) -> usize {
        match *self {
            Self::Fixed(len) => len,
        }
    }
}

impl From<usize> for Size {
    fn from(len: usize) -> Self {
        Self::Fixed(len)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
        }
    }
}
