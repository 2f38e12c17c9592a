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

    /// Drops the pages under `bytes` from the process, if they are this file's.
    pub(crate) fn evict(&self, bytes: &[u8]) {
        let start = bytes.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
        if start < self.0.len() && bytes.len() <= self.0.len() - start {
            // SAFETY: the range is in a shared, read-only mapping of a file, so a dropped page reads the
            // same when it is next touched. It is only a hint, so a refusal does not matter.
            #[cfg(unix)]
            let _ = unsafe {
                self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, bytes.len())
            };
        }
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
