//! Weights that several plans share.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ir_core::Data;
use kernels::{Pages, WeightFormat};
use ops::View;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// How many of a weight's first bytes it is looked up by.
const SAMPLE_BYTES: usize = 64;

/// Remembers which weights are loaded, so that plans of one model at several shapes hold each once.
///
/// Clones share their memory of it. Weights are freed with the last executable that uses them.
#[derive(Clone, Debug, Default)]
pub struct WeightCache(Arc<Mutex<Tables>>);

/// Weights are known by their bytes, since one that is folded or decoded lies elsewhere in each compilation.
#[derive(Debug, Default)]
struct Tables {
    /// By a [`sample`] of their source.
    packed: FxHashMap<u64, Vec<(Recipe, Held)>>,
    copied: FxHashMap<u64, Vec<Held>>,
    /// Those that are read where they lie.
    unmoved: Vec<Weak<Data>>,
}

/// What a packed weight is made from.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub(super) source: Data,
    /// What gathers its elements from the source, if they cannot be packed from where they lie.
    pub(super) views: Vec<View>,
    pub(super) format: WeightFormat,
}

/// Some bytes of an executable's block.
pub(super) type Shared = (Arc<Pages>, Range<usize>);

#[derive(Debug)]
struct Held {
    block: Weak<Pages>,
    range: Range<usize>,
}

impl Held {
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

    /// Whether some executable seems to hold these bytes packed. Planning asks too often to compare them all.
    pub(crate) fn holds(&self, source: &Data) -> bool {
        let packed = &self.lock().packed;
        !packed.is_empty()
            && packed.get(&sample(source)).is_some_and(|alike| alike.iter().any(|(_, held)| held.is_alive()))
    }

    pub(super) fn packed(&self, wanted: &Recipe) -> Option<Shared> {
        let is_same = |own: &Recipe| {
            (&own.views, &own.format) == (&wanted.views, &wanted.format)
                && are_equal(&own.source, &wanted.source)
        };
        let tables = self.lock();
        let alike = tables.packed.get(&sample(&wanted.source))?.iter();
        alike.filter(|(own, _)| is_same(own)).find_map(|(_, held)| held.upgrade())
    }

    pub(super) fn copy_of(&self, source: &Data) -> Option<Shared> {
        let tables = self.lock();
        let mut alike = tables.copied.get(&sample(source))?.iter().filter_map(Held::upgrade);
        alike.find(|(block, range)| block[range.clone()] == *source.bytes())
    }

    /// An equal value that another executable reads where it lies, or else this one.
    pub(super) fn unmoved(&self, source: Data) -> Arc<Data> {
        let tables = self.lock();
        let all =
            || tables.unmoved.iter().filter_map(Weak::upgrade).filter(|other| other.ty() == source.ty());
        let is_aligned = |data: &Data| data.bytes().as_ptr().addr().is_multiple_of(data.ty().dtype.size());
        let same = all().find(|other| std::ptr::eq(other.bytes(), source.bytes()));
        let equal = same.or_else(|| all().find(|other| is_aligned(other) && are_equal(other, &source)));
        equal.unwrap_or_else(|| Arc::new(source))
    }

    /// Notes what a new executable holds, and forgets what no other does any more.
    pub(super) fn offer(&self, block: &Arc<Pages>, offer: Offer) {
        let Tables { packed, copied, unmoved } = &mut *self.lock();
        packed.retain(|_, alike| {
            alike.retain(|(_, held)| held.is_alive());
            !alike.is_empty()
        });
        copied.retain(|_, alike| {
            alike.retain(Held::is_alive);
            !alike.is_empty()
        });
        unmoved.retain(|data| data.strong_count() > 0);

        let held = |range| Held { block: Arc::downgrade(block), range };
        for (key, recipe, range) in offer.in_block {
            match recipe {
                Some(recipe) => packed.entry(key).or_default().push((recipe, held(range))),
                None => copied.entry(key).or_default().push(held(range)),
            }
        }
        unmoved.extend(offer.unmoved);
    }
}

/// What an executable has loaded. Each source is sampled as it is loaded, before its pages are given back.
#[derive(Default)]
pub(super) struct Offer {
    in_block: Vec<(u64, Option<Recipe>, Range<usize>)>,
    unmoved: Vec<Weak<Data>>,
}

impl Offer {
    pub(super) fn packed(&mut self, recipe: Recipe, range: Range<usize>) {
        self.in_block.push((sample(&recipe.source), Some(recipe), range));
    }

    pub(super) fn copied(&mut self, source: &Data, range: Range<usize>) {
        self.in_block.push((sample(source), None, range));
    }

    pub(super) fn unmoved(&mut self, data: &Arc<Data>) {
        self.unmoved.push(Arc::downgrade(data));
    }
}
