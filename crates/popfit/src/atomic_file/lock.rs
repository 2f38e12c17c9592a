//! Keeping other processes from a file that is written again and again.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::paths::{companion, linked};

/// An advisory lock on a file's name. The file itself may not exist yet and is replaced at each write, so the lock
/// is held on a hidden file beside it. One that a kill leaves is not locked, and is simply used again.
#[derive(Debug)]
pub(crate) struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// `None` if someone else holds it.
    pub(crate) fn try_new(path: &Path) -> io::Result<Option<Self>> {
        let path = linked(path);
        let path = path.with_file_name(companion("lock", &path));
        loop {
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            // Any other error means a file system without locks, which is no reason not to work on it.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Ok(None);
            }
            // Its last holder may have deleted it in between.
            if has_name(&file, &path)? {
                return Ok(Some(Self { path, _file: file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(unix)]
fn has_name(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let inode = file.metadata()?.ino();
    Ok(path.metadata().is_ok_and(|named| named.ino() == inode))
}

#[cfg(not(unix))]
fn has_name(_file: &File, path: &Path) -> io::Result<bool> {
    path.try_exists()
}
