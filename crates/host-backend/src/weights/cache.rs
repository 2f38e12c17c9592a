//! Packed weights that several plans share.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ir_core::Data;
use kernels::{Pages, WeightFormat};
use rustc_hash::FxHashMap;

/// Remembers which weights are packed, so that plans of one model at several shapes hold each once.
///
/// Clones share their memory of it. Packed weights are freed with the last executable that uses them.
#[derive(Clone, Debug, Default)]
pub struct WeightCache(Arc<Mutex<FxHashMap<usize, Vec<Held>>>>);

/// What a packed weight is made from.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub(super) source: Data,
    pub(super) format: WeightFormat,
}

#[derive(Debug)]
struct Held {
    recipe: Recipe,
    block: Weak<Pages>,
    range: Range<usize>,
}

/// A weight is known by where its bytes lie. The cache keeps them alive, so no other can come to lie there.
fn address(source: &Data) -> usize {
    source.bytes().as_ptr().addr()
}

impl WeightCache {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<usize, Vec<Held>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether some executable holds these bytes packed.
    pub(crate) fn holds(&self, source: &Data) -> bool {
        self.lock()
            .get(&address(source))
            .is_some_and(|all| all.iter().any(|held| held.block.strong_count() > 0))
    }

    pub(super) fn find(&self, wanted: &Recipe) -> Option<(Arc<Pages>, Range<usize>)> {
        let is_same = |held: &&Held| held.recipe.format == wanted.format;
        self.lock()
            .get(&address(&wanted.source))?
            .iter()
            .filter(is_same)
            .find_map(|held| Some((held.block.upgrade()?, held.range.clone())))
    }

    pub(super) fn offer(&self, block: &Arc<Pages>, packed: impl IntoIterator<Item = (Recipe, Range<usize>)>) {
        let mut all = self.lock();
        all.retain(|_, same_source| {
            same_source.retain(|held| held.block.strong_count() > 0);
            !same_source.is_empty()
        });
        for (recipe, range) in packed {
            all.entry(address(&recipe.source)).or_default().push(Held {
                recipe,
                block: Arc::downgrade(block),
                range,
            });
        }
    }
}
