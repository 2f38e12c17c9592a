//! Reading the weights from where they lie, and packing them.

use std::ops::Range;
use std::sync::Arc;

use ir_core::Data;
use kernels::{Pages, ThreadPool};
use ops::Graph;
use runtime::Bytes;
use transforms::Weight;

use super::cache::{NewEntries, PackingKey, Shared, WeightCache};
use super::table::{Entry, WeightTable, source_span};
use crate::Error;
use crate::lower::Form;

/// Each weight starts on a cache line.
const ALIGNMENT: usize = 64;
/// A smaller copy is not shared, since it would keep all of another executable's block alive.
const LEAST_SHARED_BYTES: usize = 16 << 10;

enum Place {
    /// In the block that this plan allocates.
    Own(Range<usize>),
    /// In another executable's block.
    Shared(Shared),
    /// Where the model has it, which is usually its mapped file.
    Source(Arc<Data>),
}

/// Keeps some memory alive for as long as a segment refers to it.
struct Owner<T>(Arc<T>, fn(&T) -> &[u8]);

impl<T> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0)
    }
}

impl Entry {
    fn weight<'g>(&self, graphs: &[&'g Graph]) -> Result<Weight<'g>, Error> {
        let graph = graphs[self.block];
        Weight::of(graph, self.tensor)
            .ok_or_else(|| Error::BadPlan(format!("{:?} is no weight", graph[self.tensor].name())))
    }

    fn source(&self, graphs: &[&Graph]) -> Result<Data, Error> {
        let weight = self.weight(graphs)?;
        Ok(source_span(&weight, &self.form).map_or_else(|| weight.value(), Ok)?)
    }

    /// How it is packed, if it is.
    fn packing(&self, graphs: &[&Graph]) -> Result<Option<PackingKey>, Error> {
        let Form::Packed { format, .. } = &self.form else { return Ok(None) };
        let weight = self.weight(graphs)?;
        let (source, views) = match source_span(&weight, &self.form) {
            Some(source) => (source, Vec::new()),
            None => (weight.data.clone(), weight.views.into_iter().cloned().collect()),
        };
        Ok(Some(PackingKey { source, views, format: (**format).clone() }))
    }

    /// Where another executable holds it, packed or copied.
    fn shared(&self, graphs: &[&Graph], cache: &WeightCache) -> Result<Option<Shared>, Error> {
        let (shared, source) = match self.packing(graphs)? {
            Some(packing) => (cache.packed(&packing), packing.source),
            None if self.bytes < LEAST_SHARED_BYTES => return Ok(None),
            None => self.source(graphs).map(|source| (cache.copy_of(&source), source))?,
        };
        source.evict();
        Ok(shared)
    }
}

/// The bytes of each segment. `graphs` has the graph of each block.
pub(crate) fn load(
    table: &WeightTable,
    graphs: &[&Graph],
    cache: &WeightCache,
    pool: &ThreadPool,
) -> Result<Vec<Bytes>, Error> {
    let mut end: usize = 0;
    let is_first = cache.is_empty();
    let place = |entry: &Entry| {
        if entry.is_in_place {
            return Ok(Place::Source(cache.in_place(entry.source(graphs)?)));
        }
        if !is_first && let Some(shared) = entry.shared(graphs, cache)? {
            return Ok(Place::Shared(shared));
        }
        let start = end.next_multiple_of(ALIGNMENT);
        end = start.saturating_add(entry.bytes).min(isize::MAX as usize);
        Ok(Place::Own(start..end))
    };
    let places = table.entries.iter().map(place).collect::<Result<Vec<_>, Error>>()?;

    // What planning freed would otherwise stay resident beside the weights.
    kernels::trim_heap();
    let (mut own, mut loaded) = (Pages::zeroed(end)?, NewEntries::default());
    for (entry, place) in table.entries.iter().zip(&places) {
        match place {
            Place::Own(range) => {
                let (source, destination) = (entry.source(graphs)?, &mut own[range.clone()]);
                if let Some(packing) = entry.packing(graphs)? {
                    packing.format.pack(pool, source.bytes(), destination)?;
                    loaded.packed(packing, range.clone());
                } else {
                    destination.copy_from_slice(source.bytes());
                    if range.len() >= LEAST_SHARED_BYTES {
                        loaded.copied(&source, range.clone());
                    }
                }
                source.evict();
            }
            Place::Source(data) => loaded.in_place(data),
            Place::Shared(_) => {}
        }
    }
    let own = Arc::new(own);
    cache.insert(&own, loaded);

    let bytes_of = |block: Arc<Pages>| Bytes::from_owner(Owner(block, |pages| pages));
    let own = bytes_of(own);
    let segments = places.into_iter().map(|place| match place {
        Place::Own(range) => own.slice(range),
        Place::Shared((block, range)) => bytes_of(block).slice(range),
        Place::Source(data) => Bytes::from_owner(Owner(data, Data::bytes)),
    });
    Ok(segments.collect())
}
