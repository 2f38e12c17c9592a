//! One mapped file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;

use memmap2::Mmap;

#[cfg(unix)]
use super::guard;
use super::watch::FileWatch;
use crate::Error;

/// Reading one byte may map all of the huge page around it, and so bring back what was evicted before.
const MAPPED_AT_ONCE: usize = 2 << 20;
/// How much of a file is resident while it is read through.
const CHUNK_BYTES: usize = 1 << 20;
/// A model may have a file for each weight, which would be more than a process may keep open.
const MAX_KEPT_OPEN: usize = 128;

/// Every mapping with its length, by its address. One leaves this before it is unmapped.
static ALL: Mutex<Registry> = Mutex::new(BTreeMap::new());

type Registry = BTreeMap<usize, (Weak<Mapped>, usize)>;

fn all_mappings() -> MutexGuard<'static, Registry> {
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Drops every file's pages from the process. It neither allocates nor waits, so an allocator may call it.
pub(crate) fn evict_all() {
    #[cfg(unix)]
    for (&start, &(_, len)) in ALL.try_lock().iter().flat_map(|all| all.iter()) {
        // SAFETY: the lock keeps the mapping there, and a dropped page of a file reads the same when it is next touched.
        unsafe { libc::madvise(start as _, len, libc::MADV_DONTNEED) };
    }
}

/// A file, mapped to be read.
#[derive(Clone)]
pub struct Mapping(pub(super) Arc<Mapped>);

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
    /// Maps a regular file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::map(path).map_err(|cause| Error::Io { path: path.into(), cause })
    }

    /// Maps a file that is open, and may have no name. Errors call it `path`.
    pub fn of_file(path: &Path, file: &File) -> Result<Self, Error> {
        Self::map_file(path, file).map_err(|cause| Error::Io { path: path.into(), cause })
    }

    fn map(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Self::map_file(path, &File::open(path)?)
    }

    fn map_file(path: &Path, file: &File) -> io::Result<Self> {
        let may_stay_open = all_mappings().len() < MAX_KEPT_OPEN;
        let watch = if may_stay_open { FileWatch::new(path, file) } else { FileWatch::by_name(path, file) }?;
        // SAFETY: the mapping is only read, as bytes that may have any value. If another process changes the file,
        // the guard keeps them readable, and `check` refuses whatever was made of them.
        let map = unsafe { Mmap::map(file) }?;
        let mapped = Arc::new(Mapped {
            #[cfg(unix)]
            guard: guard::Guard::new(&map),
            map,
            watch,
            is_snapshot: AtomicBool::new(false),
        });
        all_mappings().insert(mapped.map.as_ptr().addr(), (Arc::downgrade(&mapped), mapped.map.len()));
        Ok(Self(mapped))
    }

    /// The file that these bytes lie in, if any.
    pub(super) fn holding(bytes: &[u8]) -> Option<Self> {
        let below = all_mappings().range(..=bytes.as_ptr().addr()).next_back()?.1.0.upgrade();
        below.filter(|mapped| mapped.map.as_ptr_range().contains(&bytes.as_ptr())).map(Self)
    }

    /// Succeeds if all that has been read so far is as it was when the file was opened.
    pub fn check(&self) -> Result<(), Error> {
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

    /// The absolute path that it was opened by.
    pub fn path(&self) -> &Path {
        self.0.watch.path()
    }

    /// Its bytes, which keep it mapped.
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Copies the bytes from an offset on, and leaves none of the file's pages resident. It allocates only to report an error.
    pub fn read_at(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let refusal = |cause| self.check().err().unwrap_or(Error::Io { path: self.path().into(), cause });
        let from = self.as_ref().get(offset..).and_then(|rest| rest.get(..to.len()));
        let from = from.ok_or_else(|| refusal(io::ErrorKind::UnexpectedEof.into()))?;
        #[cfg(unix)]
        if let Some(file) = self.0.watch.file().filter(|_| !self.0.is_snapshot.load(Ordering::Acquire)) {
            return std::os::unix::fs::FileExt::read_exact_at(file, to, offset as u64).map_err(refusal);
        }
        let mut parts = to.chunks_mut(CHUNK_BYTES);
        Self::chunks(Some(self), from)
            .for_each(|chunk| parts.next().into_iter().for_each(|part| part.copy_from_slice(chunk)));
        Ok(())
    }

    /// On Linux, has the system start to read these bytes into its cache, which is no part of the process.
    pub fn read_ahead(&self, bytes: Range<usize>) {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.0.watch.file() {
            /// The system cuts a longer request short, to a length that depends on the device.
            const AT_ONCE: usize = 512 << 10;
            // To ask for what is cached takes a tenth of the time to copy it, and the cache drops the oldest bytes first.
            let is_cached = |at: usize| {
                rustix::io::preadv2(
                    file,
                    &mut [io::IoSliceMut::new(&mut [0])],
                    at as u64,
                    rustix::io::ReadWriteFlags::NOWAIT,
                ) == Ok(1)
            };
            if bytes.is_empty() || (is_cached(bytes.end - 1) && is_cached(bytes.start)) {
                return;
            }
            for start in bytes.clone().step_by(AT_ONCE) {
                let len = std::num::NonZero::new(AT_ONCE.min(bytes.end - start) as u64);
                let _ = rustix::fs::fadvise(file, start as u64, len, rustix::fs::Advice::WillNeed);
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = bytes;
    }

    /// On Linux, drops the file from the process and from the system's cache, so that it is next read from its disk.
    pub fn drop_from_cache(&self) {
        self.evict(self.as_ref());
        #[cfg(target_os = "linux")]
        if let Some(file) = self.0.watch.file() {
            // Only pages that the disk has can be dropped.
            let _ =
                file.sync_data().map(|()| rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed));
        }
    }

    /// Bytes that may lie in a file, a part at a time. Each part's pages go back when the next is asked for.
    pub fn chunks<'a>(file: Option<&'a Self>, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let (mut chunks, mut last) = (bytes.chunks(CHUNK_BYTES), None);
        std::iter::from_fn(move || {
            file.zip(last).into_iter().for_each(|(file, last)| file.evict(last));
            last = chunks.next();
            last
        })
    }

    /// Drops the pages under and around `bytes` from the process, if they are this file's.
    pub fn evict(&self, bytes: &[u8]) {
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

impl std::fmt::Debug for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().fmt(f)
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
    fn copying_and_decoding_leave_little_resident() {
        use bytes::Buf;

        let (file, contents) = (
            tempfile::NamedTempFile::new().unwrap(),
            Vec::from_iter((0..20_000_000).map(|at| (at % 251) as u8)),
        );
        std::fs::write(&file, &contents).unwrap();
        let (mapping, mut copy) = (Mapping::open(file.path()).unwrap(), vec![0; 3_000_000]);
        mapping.read_at(77, &mut copy).unwrap();
        assert!(copy == contents[77..][..copy.len()] && resident_kib(&mapping) == 0);
        assert!(mapping.read_at(19_000_000, &mut copy).is_err());

        let mut reader = mapping.reader();
        for expected in contents.chunks(50_000) {
            assert_eq!((reader.get_u8(), reader.copy_to_bytes(49_999).len()), (expected[0], 49_999));
        }
        assert!(resident_kib(&mapping) <= 4096);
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
