//! Files mapped into memory.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ir_core::Data;
use memmap2::Mmap;

use crate::Error;

/// Reading one byte may map all of the huge page around it, and so bring back what was evicted before.
const MAPPED_AT_ONCE: usize = 2 << 20;

/// A file, mapped to be read.
#[derive(Clone)]
pub(crate) struct Mapping(Arc<Mmap>);

impl Mapping {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        // Opening a pipe would wait for a writer.
        let mapped = path.metadata().and_then(|metadata| match metadata.is_file() {
            // SAFETY: the mapping is only read. That no one changes the file meanwhile is a condition that
            // `Model::open` states, and that no system can enforce.
            true => unsafe { Mmap::map(&File::open(path)?) },
            false => Err(io::Error::other("it is not a regular file")),
        });
        mapped.map(|map| Self(Arc::new(map))).map_err(|cause| Error::Io { path: path.into(), cause })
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
        let (base, len) = (self.0.as_ptr().addr(), self.0.len());
        let offset = bytes.as_ptr().addr().wrapping_sub(base);
        if offset < len && bytes.len() <= len - offset {
            let start = offset.saturating_sub((base + offset) % MAPPED_AT_ONCE);
            let end = ((base + offset + bytes.len()).next_multiple_of(MAPPED_AT_ONCE) - base).min(len);
            // SAFETY: the range is in a shared, read-only mapping of a file, so a dropped page reads the
            // same when it is next touched. It is only a hint, so a refusal does not matter.
            #[cfg(unix)]
            let _ = unsafe {
                self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
            };
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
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
