//! Orders of axes.

use alloc::vec::Vec;
use core::cmp::Ordering;
use core::fmt;
use core::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::{Error, Shape};

/// An order of axes that names each once: new axis `i` is old axis `permutation[i]`.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<usize>", into = "Vec<usize>")]
pub struct Permutation(Shape);

impl Permutation {
    /// Refuses repeats, and axes that are out of range.
    pub fn new(axes: impl IntoIterator<Item = usize>) -> Result<Self, Error> {
        let axes: Shape = axes.into_iter().collect();
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        if !sorted.iter().copied().eq(0..axes.len()) {
            return Err(Error::NotAPermutation(axes.to_vec()));
        }
        Ok(Self(axes))
    }

    /// Leaves the axes as they are.
    pub fn identity(rank: usize) -> Self {
        Self((0..rank).collect())
    }

    /// Reverses the axes.
    pub fn reversal(rank: usize) -> Self {
        Self((0..rank).rev().collect())
    }

    /// The axes in ascending order of a key. Ties keep their order.
    pub fn sorted_by_key<K: Ord>(rank: usize, mut key: impl FnMut(usize) -> K) -> Self {
        Self::sorted_by(rank, &mut |a, b| key(a).cmp(&key(b)))
    }

    /// Not generic, because each copy of the standard sort is several kilobytes of code.
    fn sorted_by(rank: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Self {
        let mut axes = Self::identity(rank);
        axes.0.sort_by(|&a, &b| compare(a, b));
        axes
    }

    /// Whether it leaves the axes as they are.
    pub fn is_identity(&self) -> bool {
        self.is_sorted()
    }

    /// The permutation that undoes this one.
    pub fn inverse(&self) -> Self {
        let mut inverse = self.clone();
        self.iter().enumerate().for_each(|(new, &old)| inverse.0[old] = new);
        inverse
    }

    /// Reorders a list with one item per axis. `None` if it has another length.
    pub fn apply<T: Clone, C: FromIterator<T>>(&self, items: &[T]) -> Option<C> {
        (items.len() == self.len()).then(|| self.iter().map(|&axis| items[axis].clone()).collect())
    }

    /// Reorders the axes of a shape, with their lengths in a run. `None` if it has another rank.
    pub fn of_shape(&self, shape: &Shape) -> Option<Shape> {
        (shape.len() == self.len()).then(|| shape.select(self.iter().copied()))
    }

    /// This permutation and then `next`, as one. `None` if their ranks differ.
    pub fn then(&self, next: &Self) -> Option<Self> {
        next.apply(self).map(Self)
    }
}

impl TryFrom<Vec<usize>> for Permutation {
    type Error = Error;

    fn try_from(axes: Vec<usize>) -> Result<Self, Error> {
        Self::new(axes)
    }
}

impl From<Permutation> for Vec<usize> {
    fn from(permutation: Permutation) -> Self {
        permutation.to_vec()
    }
}

impl Deref for Permutation {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Debug for Permutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
