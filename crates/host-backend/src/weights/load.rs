//! Reading the weights from where they lie, and packing them.

use std::ops::Range;
use std::sync::Arc;

use ir_core::Data;
use kernels::{Pages, ThreadPool};
use runtime::Bytes;

use super::cache::{NewEntries, Shared, WeightCache};
use super::source::SegmentSource;
use crate::Error;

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

/// Where another executable holds a segment, packed or copied.
fn shared(source: &SegmentSource, cache: &WeightCache) -> Result<Option<Shared>, Error> {
    let shared = match source.format {
        Some(_) => cache.packed(source),
        None if source.bytes < LEAST_SHARED_BYTES => return Ok(None),
        None => cache.copy_of(&source.gathered()?),
    };
    source.data.evict();
    Ok(shared)
}

/// The bytes of each segment.
pub(crate) fn load(
    sources: &[SegmentSource],
    cache: &WeightCache,
    pool: &ThreadPool,
) -> Result<Vec<Bytes>, Error> {
    let mut end: usize = 0;
    let is_first = cache.is_empty();
    let place = |source: &SegmentSource| {
        if source.is_in_place {
            return Ok(Place::Source(cache.in_place(source.data.clone())));
        }
        if !is_first && let Some(shared) = shared(source, cache)? {
            return Ok(Place::Shared(shared));
        }
        let start = end.next_multiple_of(ALIGNMENT);
        end = start.saturating_add(source.bytes).min(isize::MAX as usize);
        Ok(Place::Own(start..end))
    };
    let places = sources.iter().map(place).collect::<Result<Vec<_>, Error>>()?;

    let (mut own, mut loaded) = (Pages::zeroed(end)?, NewEntries::default());
    for (source, place) in sources.iter().zip(&places) {
        match place {
            Place::Own(range) => {
                let (elements, destination) = (source.gathered()?, &mut own[range.clone()]);
                if let Some(format) = &source.format {
                    format.pack(pool, elements.bytes(), destination)?;
                    loaded.packed(source.clone(), range.clone());
                } else {
                    destination.copy_from_slice(elements.bytes());
                    if range.len() >= LEAST_SHARED_BYTES {
                        loaded.copied(&elements, range.clone());
                    }
                }
                source.data.evict();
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
