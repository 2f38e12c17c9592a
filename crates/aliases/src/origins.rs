//! Which elements of which allocations a tensor is.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, OnceLock};

use ir_core::TensorId;
use regions::{Region, RegionMap};

use crate::{Aliases, Error};

/// The most origins that are kept for one tensor. Longer lists are made anew for each question, or
/// a chain of concatenations would take quadratic room.
const MAX_KEPT: usize = 64;

/// The elements of one allocation that a tensor views.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    allocation: TensorId,
    map: RegionMap,
    region: Region,
}

impl Origin {
    /// The tensor that the memory was allocated for. If that tensor is partly a view, as a pad may
    /// be, the allocation is only the rest of it.
    pub fn allocation(&self) -> TensorId {
        self.allocation
    }

    /// From the elements of the allocation to those of the tensor.
    pub fn map(&self) -> &RegionMap {
        &self.map
    }

    /// The elements of the allocation that are viewed.
    pub fn region(&self) -> &Region {
        &self.region
    }
}

/// What has been worked out for a tensor. If it is visited, so is every tensor that it views.
#[derive(Clone, Debug, Default)]
pub(crate) struct Memo {
    visited: OnceLock<()>,
    origins: OnceLock<Arc<[Origin]>>,
}

impl Memo {
    pub(crate) fn is_visited(&self) -> bool {
        self.visited.get().is_some()
    }
}

impl<O> Aliases<'_, O> {
    /// The allocations under a tensor, in id order. An empty tensor has none.
    pub fn origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        self.graph().tensor(tensor)?;
        let memo = |tensor| &self.table().facts(tensor).memo;
        if let Some(origins) = memo(tensor).origins.get() {
            return Ok(origins.clone());
        }
        let mut pending = vec![tensor];
        while let Some(&next) = pending.last() {
            if memo(next).is_visited() {
                pending.pop();
                continue;
            }
            let sources = self.table().facts(next).makeup.parts.iter().map(|part| part.source);
            let waiting = pending.len();
            pending.extend(sources.clone().filter(|&source| !memo(source).is_visited()));
            if pending.len() == waiting {
                if sources.clone().all(|source| memo(source).origins.get().is_some()) {
                    self.find_origins(next)?;
                }
                memo(next).visited.get_or_init(|| ());
            }
        }
        memo(tensor).origins.get().cloned().map_or_else(|| self.find_origins(tensor), Ok)
    }

    fn find_origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        let facts = self.table().facts(tensor);
        let inherited = match &facts.makeup.parts[..] {
            [part] if part.map.is_identity() => self.table().facts(part.source).memo.origins.get(),
            _ => None,
        };
        let origins = inherited.cloned().map_or_else(|| self.compose_origins(tensor), Ok)?;
        if origins.len() <= MAX_KEPT {
            facts.memo.origins.get_or_init(|| origins.clone());
        }
        Ok(origins)
    }

    /// Walks up to tensors whose origins are kept, which is usually one step.
    fn compose_origins(&self, tensor: TensorId) -> Result<Arc<[Origin]>, Error> {
        let mut found = BTreeMap::new();
        let mut pending =
            BTreeMap::from([(self.place(tensor), RegionMap::identity(self.graph()[tensor].shape()))]);
        while let Some(((_, viewed), onward)) = pending.pop_last() {
            let facts = self.table().facts(viewed);
            if let Some(origins) = facts.memo.origins.get() {
                origins
                    .iter()
                    .try_for_each(|origin| add(&mut found, origin.allocation, origin.map.then(&onward)?))?;
                continue;
            }
            if !facts.makeup.fresh.is_empty() {
                add(&mut found, viewed, RegionMap::filter(&facts.makeup.fresh).then(&onward)?)?;
            }
            let mut numbers = facts.parts.near(|| onward.domain());
            numbers.sort_unstable();
            for part in numbers.into_iter().map(|number| &facts.makeup.parts[number]) {
                add(&mut pending, self.place(part.source), part.map.then(&onward)?)?;
            }
        }
        Ok(found
            .into_iter()
            .map(|(allocation, map)| Origin { allocation, region: map.domain(), map })
            .collect())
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
