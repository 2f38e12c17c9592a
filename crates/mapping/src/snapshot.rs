//! Mapping a temporary copy of a file in the file's place.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering;

use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::file::Mapping;

/// The copy must leave room for the results: a checkpoint with its draft takes up to six times the weights.
const FREE_SPACE_FACTOR: u64 = 10;
/// What is written at once is cached as one piece, all of which becomes resident when one byte of it is read.
const WRITE_BYTES: usize = 64 << 10;

impl Mapping {
    pub(super) fn snapshot(&self) {
        if self.0.is_snapshot.load(Ordering::Acquire) {
            return;
        }
        // The temporary folder is often in memory, so the file's own goes first.
        let folders = [self.0.watch.path().with_file_name("."), std::env::temp_dir()];
        let Some(copy) = folders.iter().find_map(|folder| self.copy_in(folder).ok()) else { return };
        if self.check().is_err() {
            return;
        }
        let (start, len, flags) =
            (self.as_ref().as_ptr(), self.as_ref().len(), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the range is exactly our own mapping, and the copy has the same bytes, so no reader can tell.
        let mapped =
            unsafe { rustix::mm::mmap(start.cast_mut().cast(), len, ProtFlags::READ, flags, &copy, 0) };
        // Another thread may have read the file itself until now.
        if mapped.is_ok() && self.check().is_ok() {
            self.0.is_snapshot.store(true, Ordering::Release);
        }
    }

    /// The copy has no name, so it goes when it is unmapped, however the process ends.
    fn copy_in(&self, folder: &Path) -> io::Result<File> {
        let (mut copy, len) = (tempfile::tempfile_in(folder)?, self.as_ref().len() as u64);
        let disk = rustix::fs::fstatvfs(&copy)?;
        let room = disk.f_bavail.saturating_mul(disk.f_frsize) / FREE_SPACE_FACTOR;
        // To pass the limit on a file's size would raise a signal.
        if len > room.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let chunks = Self::chunks(Some(self), self.as_ref());
        chunks.flat_map(|chunk| chunk.chunks(WRITE_BYTES)).try_for_each(|bytes| copy.write_all(bytes))?;
        Ok(copy)
    }
}
