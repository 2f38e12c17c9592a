//! Which types and permutations are invalid.

use alloc::vec::Vec;

use crate::{MAX_RANK, TensorType};

/// Why a tensor type or a permutation is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// More axes than [`MAX_RANK`].
    #[error("a tensor has {0} axes, and the limit is {MAX_RANK}")]
    RankTooHigh(usize),
    /// A size that overflows the address space.
    #[error("{0} is too large to address")]
    TooLarge(TensorType),
    /// The list repeats an axis or leaves one out.
    #[error("{0:?} does not name each axis once")]
    NotAPermutation(Vec<usize>),
}

impl TensorType {
    /// Refuses a type with too many axes, or whose strides in bytes would not fit an `isize`.
    pub fn check(&self) -> Result<(), Error> {
        if self.shape.len() > MAX_RANK {
            return Err(Error::RankTooHigh(self.shape.len()));
        }
        // An empty axis must not hide an overflow among the others.
        let span = self.shape.iter().try_fold(self.dtype.size(), |span, &len| span.checked_mul(len.max(1)));
        match span.map(isize::try_from) {
            Some(Ok(_)) => Ok(()),
            _ => Err(Error::TooLarge(self.clone())),
        }
    }
}
