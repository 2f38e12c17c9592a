//! Resolving a tensor to its origins, by composing the maps of the views that lead to it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use ir_core::TensorId;
use regions::RegionMap;

use crate::{Aliases, Error, Origin};

/// The most origins that are kept for one tensor. Longer lists are made anew for each question, or
/// a chain of concatenations would take quadratic room.
const MAX_KEPT: usize = 64;

impl<O> Aliases<'_, O> {
    /// The allocations under a tensor, in id order. An empty tensor has none.
    pub fn origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        self.graph().tensor(tensor)?;
        let cache = |tensor| &self.table().info(tensor).cache;
        if let Some(origins) = cache(tensor).origins.get() {
            return Ok(origins.clone());
        }
        let mut pending = vec![tensor];
        while let Some(&next) = pending.last() {
            if cache(next).is_visited() {
                pending.pop();
                continue;
            }
            let sources = self.table().info(next).composition.parts.iter().map(|part| part.source);
            let waiting = pending.len();
            pending.extend(sources.clone().filter(|&source| !cache(source).is_visited()));
            if pending.len() == waiting {
                if sources.clone().all(|source| cache(source).origins.get().is_some()) {
                    self.find_origins(next)?;
                }
                cache(next).visited.get_or_init(|| ());
            }
        }
        cache(tensor).origins.get().cloned().map_or_else(|| self.find_origins(tensor), Ok)
    }

    fn find_origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        let info = self.table().info(tensor);
        let inherited = match &info.composition.parts[..] {
            [part] if part.map.is_identity() => self.table().info(part.source).cache.origins.get(),
            _ => None,
        };
        let origins = inherited.cloned().map_or_else(|| self.compose_origins(tensor), Ok)?;
        if origins.len() <= MAX_KEPT {
            info.cache.origins.get_or_init(|| origins.clone());
        }
        Ok(origins)
    }

    /// Walks up to tensors whose origins are kept, which is usually one step.
    fn compose_origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        let mut found = BTreeMap::new();
        let mut pending =
            BTreeMap::from([(self.order_key(tensor), RegionMap::identity(self.graph()[tensor].shape()))]);
        while let Some(((_, viewed), onward)) = pending.pop_last() {
            let info = self.table().info(viewed);
            if let Some(origins) = info.cache.origins.get() {
                origins.iter().try_for_each(|origin| {
                    add(&mut found, origin.allocation(), origin.map().then(&onward)?)
                })?;
                continue;
            }
            if !info.composition.fresh.is_empty() {
                add(&mut found, viewed, RegionMap::filter(&info.composition.fresh).then(&onward)?)?;
            }
            let mut numbers = info.parts.near(|| onward.domain());
            numbers.sort_unstable();
            for part in numbers.into_iter().map(|number| &info.composition.parts[number]) {
                add(&mut pending, self.order_key(part.source), part.map.then(&onward)?)?;
            }
        }
        Ok(found.into_iter().map(|(allocation, map)| Origin::new(allocation, map)).collect())
    }
}

fn add<K: Ord>(maps: &mut BTreeMap<K, RegionMap>, key: K, map: RegionMap) -> Result<(), regions::Error> {
    match maps.entry(key) {
        _ if map.is_empty() => {}
        Entry::Vacant(entry) => _ = entry.insert(map),
        Entry::Occupied(mut entry) => _ = entry.insert(entry.get().union(&map)?),
    }
    Ok(())
}
