//! Noticing that a file has been written to since it was opened.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::Error;

/// A rename shows in a file's status a moment before it shows in its folder.
const RENAME_TIME: Duration = Duration::from_millis(20);

/// A file's status from when it was opened, to compare with later.

#[derive(Debug)]
pub struct FileWatch {
    path: PathBuf,
    /// Without it, the file is followed only while it keeps its name.
    file: Option<File>,
    /// `None` once it has changed.
    status: Mutex<Option<Status>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Status {
    /// Its device and inode.
    identity: (u64, u64),
    len: u64,
    modified: Option<SystemTime>,
    /// Unlike the time of modification, no writer can set this back.
    changed: (i64, i64),
    /// Its links, mode, owner and group.
    attributes: (u64, u32, u32, u32),
}

impl Status {
    fn of(metadata: &Metadata) -> Self {
        let status = Self { len: metadata.len(), modified: metadata.modified().ok(), ..Self::default() };
        #[cfg(unix)]
        let status = {
            use std::os::unix::fs::MetadataExt;
            Self {
                identity: (metadata.dev(), metadata.ino()),
                changed: (metadata.ctime(), metadata.ctime_nsec()),
                attributes: (metadata.nlink(), metadata.mode(), metadata.uid(), metadata.gid()),
                ..status
            }
        };
        status
    }
}

impl FileWatch {
    /// Starts to watch a file that was opened from this path. Call it before the first read.
    pub fn new(path: &Path, file: &File) -> io::Result<Self> {
        Ok(Self { file: Some(file.try_clone()?), ..Self::by_name(path, file)? })
    }

    /// The same, without keeping the file open.
    pub(super) fn by_name(path: &Path, file: &File) -> io::Result<Self> {
        let status = Mutex::new(Some(Status::of(&file.metadata()?)));
        Ok(Self { path: std::path::absolute(path)?, file: None, status })
    }

    #[cfg(unix)]
    pub(super) fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// If it succeeds, all that was read before came from the file as it was opened. To rename, replace or delete
    /// a file leaves its contents alone, and so is no change.
    pub fn check(&self) -> Result<(), Error> {
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        *status = status.and_then(|old| {
            self.same_contents(old).or_else(|| {
                std::thread::sleep(RENAME_TIME);
                self.same_contents(old)
            })
        });
        status.map(drop).ok_or_else(|| Error::Changed { path: self.path.clone() })
    }

    /// The status to compare with from now on, unless the contents may differ from those at `old`.
    fn same_contents(&self, old: Status) -> Option<Status> {
        let named = || {
            let status = self.path.metadata().ok().map(|metadata| Status::of(&metadata));
            status.filter(|status| status.identity == old.identity)
        };
        let new = match &self.file {
            Some(file) => Status::of(&file.metadata().ok()?),
            None => named().unwrap_or(old),
        };
        if (new.len, new.modified) != (old.len, old.modified) {
            None
        } else if new.changed == old.changed {
            Some(old)
        } else {
            // With nothing else to explain it, a writer has kept the old time, as `cp -p` may.
            (new.attributes != old.attributes || named().is_none()).then_some(new)
        }
    }
}
