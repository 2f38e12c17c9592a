//! Keys that each concern a region of one tensor: a plain list until there are many.

use std::borrow::Borrow;

use regions::{Region, RegionIndex};
use smallvec::SmallVec;

/// The most keys that are quicker to try one by one than to index.
const FEW: usize = 8;

#[derive(Clone, Debug)]
pub(crate) enum Lookup<K> {
    Few(SmallVec<[K; 1]>),
    Many(RegionIndex<K>),
}

impl<K> Default for Lookup<K> {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl<K: Copy + Ord> Lookup<K> {
    pub(crate) fn insert(&mut self, key: K, region_of: impl Fn(K) -> Region) {
        match self {
            Self::Few(keys) if keys.len() < FEW => keys.push(key),
            Self::Few(keys) => {
                let mut index = RegionIndex::new();
                keys.iter().chain([&key]).for_each(|&key| index.insert(key, &region_of(key)));
                *self = Self::Many(index);
            }
            Self::Many(index) => index.insert(key, &region_of(key)),
        }
    }

    pub(crate) fn remove(&mut self, key: K, region_of: impl Fn(K) -> Region) {
        match self {
            Self::Few(keys) => keys.retain(|other| *other != key),
            Self::Many(index) => index.remove(key, &region_of(key)),
        }
    }

    /// Every key whose region overlaps the given one, and perhaps a few others.
    pub(crate) fn near<R: Borrow<Region>>(&self, region: impl FnOnce() -> R) -> SmallVec<[K; 1]> {
        match self {
            Self::Few(keys) => keys.clone(),
            Self::Many(index) => index.candidates(region().borrow()).into(),
        }
    }
}
