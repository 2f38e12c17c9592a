//! The vector that plans are made of.

use core::fmt;
use core::ops::{Deref, DerefMut};

use allocator_api2::vec::{IntoIter, Vec};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::recycler::Recycled;

/// A vector in [recycled](crate::recycler) memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct List<T>(Vec<T, Recycled>);

/// As `vec!`.
macro_rules! list {
    ($element:expr; $len:expr) => { core::iter::repeat_n($element, $len).collect::<$crate::list::List<_>>() };
    ($($element:expr),+ $(,)?) => { [$($element),+].into_iter().collect::<$crate::list::List<_>>() };
}
pub(crate) use list;

impl<T> List<T> {
    pub(crate) const fn new() -> Self {
        Self(Vec::new_in(Recycled))
    }

    /// The elements of some slices, one after another.
    pub(crate) fn joined<'a>(parts: impl IntoIterator<Item = &'a [T]>) -> Self
    where
        T: Clone + 'a,
    {
        parts.into_iter().flatten().cloned().collect()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> From<&[T]> for List<T> {
    fn from(elements: &[T]) -> Self {
        elements.iter().cloned().collect()
    }
}

impl<T> AsRef<[T]> for List<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> Deref for List<T> {
    type Target = Vec<T, Recycled>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> Extend<T> for List<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, elements: I) {
        self.0.extend(elements);
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut list = Self::new();
        list.extend(elements);
        list
    }
}

impl<T> IntoIterator for List<T> {
    type Item = T;
    type IntoIter = IntoIter<T, Recycled>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = core::slice::Iter<'a, T>;

    #[inline(always)]
    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Serialize> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        alloc::vec::Vec::deserialize(deserializer).map(Self::from_iter)
    }
}
