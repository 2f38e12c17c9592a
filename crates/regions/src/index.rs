//! Finding the few regions, among very many, that a region may overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::Region;
use crate::region::len_of;

/// Keys filed by their regions, all of one shape, so that a search skips most that it does not touch.
///
/// A region is filed by a short range that holds its positions modulo one of its own strides. That
/// tells apart rows, columns and interleaved strides alike. The regions themselves are not kept.
///
/// ```
/// use regions::{Region, RegionIndex};
///
/// let column = |at| Region::along([64, 1000], 1, at..at + 1);
/// let mut index = RegionIndex::new();
/// for at in 0..1000 {
///     index.insert(at, &column(at)?);
/// }
/// assert_eq!(index.candidates(&column(7)?), [7]);
/// # Ok::<(), regions::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RegionIndex<K> {
    buckets: BTreeMap<Bucket, BTreeSet<Entry<K>>>,
}

/// Ranges in a bucket are of like length, which bounds how far back a search must start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    modulus: usize,
    longest: usize,
}

/// A range's start and end, and its key. Only the bounds of a search have no key.
type Entry<K> = (usize, usize, Option<K>);

impl<K> Default for RegionIndex<K> {
    fn default() -> Self {
        Self { buckets: BTreeMap::new() }
    }
}

impl<K: Clone + Ord> RegionIndex<K> {
    /// An index with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Files a key under a region.
    pub fn insert(&mut self, key: K, region: &Region) {
        if let Some((bucket, range)) = place_of(region) {
            self.buckets.entry(bucket).or_default().insert((range.start, range.end, Some(key)));
        }
    }

    /// Removes a key, given the region (or a clone of it) that it was filed under.
    pub fn remove(&mut self, key: K, region: &Region) {
        if let Some((bucket, range)) = place_of(region)
            && let Some(entries) = self.buckets.get_mut(&bucket)
            && entries.remove(&(range.start, range.end, Some(key)))
            && entries.is_empty()
        {
            self.buckets.remove(&bucket);
        }
    }

    /// Every key whose region overlaps this one, and perhaps a few others.
    pub fn candidates(&self, region: &Region) -> Vec<K> {
        let buckets = self.buckets.iter().filter(|_| !region.is_empty());
        let found = buckets.flat_map(|(bucket, entries)| {
            let Range { start, end } = region.set().span_modulo(bucket.modulus);
            let near = entries.range((start.saturating_sub(bucket.longest), 0, None)..(end, 0, None));
            near.filter(move |entry| entry.1 > start).filter_map(|entry| entry.2.clone())
        });
        found.collect()
    }
}

/// Chooses the modulus by which the region fills the smallest share.
fn place_of(region: &Region) -> Option<(Bucket, Range<usize>)> {
    let moduli =
        (!region.is_empty()).then(|| len_of(region.shape())).into_iter().chain(region.set().periods());
    let choices = moduli.map(|modulus| (modulus, region.set().span_modulo(modulus)));
    let (modulus, range) =
        choices.min_by_key(|(modulus, range)| ((range.len() as u128) << 64) / *modulus as u128)?;
    Some((Bucket { modulus, longest: range.len().next_power_of_two() }, range))
}
