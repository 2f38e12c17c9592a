//! One mapped file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use ir_core::Data;
use memmap2::Mmap;

#[cfg(unix)]
use super::guard;
use super::watch::FileWatch;
use crate::Error;

/// Reading one byte may map all of the huge page around it, and so bring back what was evicted before.
const MAPPED_AT_ONCE: usize = 2 << 20;
/// A model may have a file for each weight, which would be more than a process may keep open.
const MAX_KEPT_OPEN: usize = 128;

/// Every mapping, by its address.
fn all_mappings() -> MutexGuard<'static, BTreeMap<usize, Weak<Mapped>>> {
    static ALL: Mutex<BTreeMap<usize, Weak<Mapped>>> = Mutex::new(BTreeMap::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file, mapped to be read.
#[derive(Clone)]
pub(crate) struct Mapping(pub(super) Arc<Mapped>);

pub(super) struct Mapped {
    /// It comes before the map, to be dropped first. Windows lets no one cut a mapped file short.
    #[cfg(unix)]
    pub(super) guard: guard::Guard,
    pub(super) map: Mmap,
    pub(super) watch: FileWatch,
    /// Whether a copy has taken the file's place.
    pub(super) is_snapshot: AtomicBool,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        all_mappings().remove(&self.map.as_ptr().addr());
    }
}

impl Mapping {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        Self::map(path).map_err(|cause| Error::Io { path: path.into(), cause })
    }

    fn map(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (file, may_stay_open) = (File::open(path)?, all_mappings().len() < MAX_KEPT_OPEN);
        let watch =
            if may_stay_open { FileWatch::new(path, &file) } else { FileWatch::by_name(path, &file) }?;
        // SAFETY: the mapping is only read, as bytes that may have any value. If another process changes the file,
        // the guard keeps them readable, and `check` refuses whatever was made of them.
        let map = unsafe { Mmap::map(&file) }?;
        let mapped = Arc::new(Mapped {
            #[cfg(unix)]
            guard: guard::Guard::new(&map),
            map,
            watch,
            is_snapshot: AtomicBool::new(false),
        });
        all_mappings().insert(mapped.map.as_ptr().addr(), Arc::downgrade(&mapped));
        Ok(Self(mapped))
    }

    /// The file that these bytes lie in, if any.
    pub(super) fn holding(bytes: &[u8]) -> Option<Self> {
        let below = all_mappings().range(..=bytes.as_ptr().addr()).next_back()?.1.upgrade();
        below.filter(|mapped| mapped.map.as_ptr_range().contains(&bytes.as_ptr())).map(Self)
    }

    /// Succeeds if all that has been read so far is as it was when the file was opened.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.0.is_snapshot.load(Ordering::Acquire) {
            self.0.watch.check()?;
        }
        #[cfg(unix)]
        if self.0.guard.has_faulted() {
            let cause = io::Error::other("a part of it was lost while it was in use");
            return Err(Error::Io { path: self.0.watch.path().into(), cause });
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Lets a value that lies in this file give its pages back.
    pub(crate) fn adopt(&self, data: Data) -> Data {
        let mapping = self.clone();
        data.with_eviction(move |bytes| mapping.evict(bytes))
    }

    /// Bytes that may lie in a file, a part at a time. Each part's pages go back when the next is asked for.
    pub(crate) fn chunks<'a>(file: Option<&'a Self>, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let (mut chunks, mut last) = (bytes.chunks(1 << 20), None);
        std::iter::from_fn(move || {
            file.zip(last).into_iter().for_each(|(file, last)| file.evict(last));
            last = chunks.next();
            last
        })
    }

    /// Drops the pages under and around `bytes` from the process, if they are this file's.
    pub(crate) fn evict(&self, bytes: &[u8]) {
        let (base, len) = (self.0.map.as_ptr().addr(), self.0.map.len());
        let offset = bytes.as_ptr().addr().wrapping_sub(base);
        if offset < len && bytes.len() <= len - offset {
            let start = offset.saturating_sub((base + offset) % MAPPED_AT_ONCE);
            let end = ((base + offset + bytes.len()).next_multiple_of(MAPPED_AT_ONCE) - base).min(len);
            // SAFETY: the range is in a shared, read-only mapping of a file, so a dropped page reads the
            // same when it is next touched. It is only a hint, so a refusal does not matter.
            #[cfg(unix)]
            let _ = unsafe {
                self.0.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
            };
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0.map
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn resident_kib(mapping: &Mapping) -> usize {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let first = format!("{:08x}-", mapping.as_ref().as_ptr().addr());
        let mut lines = maps.lines().skip_while(|line| !line.starts_with(&first));
        let size = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        size.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[test]
    fn reading_one_weight_does_not_leave_its_neighbours_resident() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, vec![1; 5_000_000]).unwrap();
        let mapping = Mapping::open(file.path()).unwrap();
        let weights: Vec<_> = mapping.as_ref().chunks(100_000).collect();
        for weight in weights.iter().step_by(2).chain(weights.iter().skip(1).step_by(2)) {
            assert!(weight.iter().all(|&byte| byte == 1));
            assert!(resident_kib(&mapping) > 0);
            mapping.evict(weight);
        }
        assert_eq!(resident_kib(&mapping), 0);
    }
}
