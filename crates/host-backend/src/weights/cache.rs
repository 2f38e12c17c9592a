//! Weights that several plans share.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ir_core::Data;
use kernels::Pages;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::source::SegmentSource;

/// How many of a weight's first bytes it is looked up by.
const SAMPLE_BYTES: usize = 64;

/// Remembers which weights are loaded, so that plans of one model at several shapes hold each once.
///
/// Clones are handles to one cache. It decides only where the bytes of a segment come from, never the plan, and a
/// weight is freed with the last executable that uses it.
#[derive(Clone, Debug, Default)]
pub struct WeightCache(Arc<Mutex<Tables>>);

/// Weights are known by their bytes, since one that is folded or decoded lies elsewhere in each compilation.
#[derive(Debug, Default)]
struct Tables {
    /// By a [`sample`] of their source.
    packed: FxHashMap<u64, Vec<(SegmentSource, WeakRange)>>,
    copied: FxHashMap<u64, Vec<WeakRange>>,
    /// Those that are read where they lie.
    in_place: Vec<Weak<Data>>,
}

/// Some bytes of an executable's block.
pub(super) type Shared = (Arc<Pages>, Range<usize>);

#[derive(Debug)]
struct WeakRange {
    block: Weak<Pages>,
    range: Range<usize>,
}

impl WeakRange {
    fn is_alive(&self) -> bool {
        self.block.strong_count() > 0
    }

    fn upgrade(&self) -> Option<Shared> {
        Some((self.block.upgrade()?, self.range.clone()))
    }
}

fn sample(data: &Data) -> u64 {
    let bytes = data.bytes();
    FxBuildHasher.hash_one((bytes.len(), &bytes[..bytes.len().min(SAMPLE_BYTES)]))
}

/// Bytes that lie in one place are not read, since they may be a large part of a mapped file.
fn are_equal(a: &Data, b: &Data) -> bool {
    a.ty() == b.ty() && (std::ptr::eq(a.bytes(), b.bytes()) || a.bytes() == b.bytes())
}

impl WeightCache {
    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it knows of nothing packed or copied. A weight is then not worth reading just to look it up.
    pub(super) fn is_empty(&self) -> bool {
        let tables = self.lock();
        tables.packed.is_empty() && tables.copied.is_empty()
    }

    pub(super) fn packed(&self, wanted: &SegmentSource) -> Option<Shared> {
        let is_same = |own: &SegmentSource| {
            (&own.views, &own.format) == (&wanted.views, &wanted.format) && are_equal(&own.data, &wanted.data)
        };
        let tables = self.lock();
        let alike = tables.packed.get(&sample(&wanted.data))?.iter();
        alike.filter(|(own, _)| is_same(own)).find_map(|(_, held)| held.upgrade())
    }

    pub(super) fn copy_of(&self, source: &Data) -> Option<Shared> {
        let tables = self.lock();
        let mut alike = tables.copied.get(&sample(source))?.iter().filter_map(WeakRange::upgrade);
        alike.find(|(block, range)| block[range.clone()] == *source.bytes())
    }

    /// An equal value that another executable reads where it lies, or else this one.
    pub(super) fn in_place(&self, source: Data) -> Arc<Data> {
        let tables = self.lock();
        let all =
            || tables.in_place.iter().filter_map(Weak::upgrade).filter(|other| other.ty() == source.ty());
        let is_aligned = |data: &Data| data.bytes().as_ptr().addr().is_multiple_of(data.ty().dtype.size());
        let same = all().find(|other| std::ptr::eq(other.bytes(), source.bytes()));
        let equal = same.or_else(|| all().find(|other| is_aligned(other) && are_equal(other, &source)));
        equal.unwrap_or_else(|| Arc::new(source))
    }

    /// Notes what a new executable holds, and forgets what no other does any more.
    pub(super) fn insert(&self, block: &Arc<Pages>, entries: NewEntries) {
        let Tables { packed, copied, in_place } = &mut *self.lock();
        packed.retain(|_, alike| {
            alike.retain(|(_, held)| held.is_alive());
            !alike.is_empty()
        });
        copied.retain(|_, alike| {
            alike.retain(WeakRange::is_alive);
            !alike.is_empty()
        });
        in_place.retain(|data| data.strong_count() > 0);

        let held = |range| WeakRange { block: Arc::downgrade(block), range };
        for (key, packing, range) in entries.in_block {
            match packing {
                Some(packing) => packed.entry(key).or_default().push((packing, held(range))),
                None => copied.entry(key).or_default().push(held(range)),
            }
        }
        in_place.extend(entries.in_place);
    }
}

/// What an executable has loaded. Each source is sampled as it is loaded, before its pages are given back.
#[derive(Default)]
pub(super) struct NewEntries {
    in_block: Vec<(u64, Option<SegmentSource>, Range<usize>)>,
    in_place: Vec<Weak<Data>>,
}

impl NewEntries {
    pub(super) fn packed(&mut self, packing: SegmentSource, range: Range<usize>) {
        self.in_block.push((sample(&packing.data), Some(packing), range));
    }

    pub(super) fn copied(&mut self, source: &Data, range: Range<usize>) {
        self.in_block.push((sample(source), None, range));
    }

    pub(super) fn in_place(&mut self, data: &Arc<Data>) {
        self.in_place.push(Arc::downgrade(data));
    }
}
