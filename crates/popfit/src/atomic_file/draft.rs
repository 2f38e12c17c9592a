//! A file's new contents, before they take its name.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf, is_separator};

use tempfile::TempPath;

use super::paths::{companion, folder_of, is_stream, linked, open_stream};

/// A file's new contents. Unless it is committed, the old file stays and nothing else does.
///
/// A file that exists keeps its permissions and the symbolic links to it. A pipe, a device or an open descriptor
/// is written to at once instead.
#[derive(Debug)]
pub(crate) struct Draft {
    file: File,
    /// `None` for a stream.
    destination: Option<PathBuf>,
    /// Where the system allows it, a draft has no name until it is complete, so that not even a kill leaves it.
    name: Option<TempPath>,
}

impl Draft {
    /// An empty draft of the file at this path.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        if is_stream(path) {
            return Ok(Self { file: open_stream(path)?, destination: None, name: None });
        }
        let existing = match path.metadata() {
            Ok(existing) if existing.is_dir() => return Err(io::Error::other("it is a folder")),
            Ok(existing) if existing.permissions().readonly() => {
                return Err(io::Error::other("it is read-only"));
            }
            Ok(existing) => Some(existing),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if path.to_string_lossy().ends_with(is_separator) => {
                return Err(io::Error::other("it names a folder"));
            }
            Err(_) => None,
        };
        let path = linked(path);
        // A draft that stays costs only room.
        let _ = remove_abandoned(&path);
        let (file, name) = match unnamed::create(&folder_of(&path)) {
            Ok(file) => (file, None),
            Err(_) => named(&path, |name| File::create_new(name)).map(|(file, name)| (file, Some(name)))?,
        };
        // The lock says that it is not abandoned. A file system without locks then has none removed.
        let _ = file.try_lock();
        existing.map(|existing| file.set_permissions(existing.permissions())).transpose()?;
        Ok(Self { file, destination: Some(path), name })
    }

    /// What to write to.
    pub(crate) fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Waits until its contents are on the disk, which is the last step that can run out of room for them.
    pub(crate) fn sync(&self) -> io::Result<()> {
        if self.destination.is_some() { self.file.sync_all() } else { Ok(()) }
    }

    /// Gives it the file's name. Once this returns, that holds even if the power fails.
    pub(crate) fn commit(self) -> io::Result<()> {
        self.sync()?;
        let Some(path) = &self.destination else { return Ok(()) };
        // A link cannot replace a file, as a rename can.
        let name = self
            .name
            .map_or_else(|| named(path, |name| unnamed::link(&self.file, name)).map(|((), name)| name), Ok)?;
        name.persist(path).map_err(|refused| refused.error)?;
        sync_folder(&folder_of(path))
    }
}

fn prefix(path: &Path) -> String {
    companion("draft", path) + "-"
}

/// Has `create` make something under a new hidden name beside `path`.
fn named<T>(path: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let made = tempfile::Builder::new().prefix(&prefix(path)).make_in(folder_of(path), create);
    // The error would name the draft, which the caller knows nothing of.
    made.map(|made| made.into_parts()).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })
}

/// Deletes the drafts of a file that kills have left.
fn remove_abandoned(path: &Path) -> io::Result<()> {
    let prefix = prefix(path);
    for entry in folder_of(path).read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) && entry.file_type()?.is_file() {
            match File::options().write(true).open(entry.path())?.try_lock() {
                Ok(()) => fs::remove_file(entry.path())?,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Some systems cannot open or sync a folder, and some folders may be written but not read.
fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::*;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub(super) fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666))?);
        // Without `/proc` it could never be given a name.
        fs::metadata(handle(&file)).map(|_| file)
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::*;

    pub(super) fn create(_folder: &Path) -> io::Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub(super) fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_removes_abandoned_drafts_and_no_others() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let [abandoned, live] = ["a", "b"].map(|end| path.with_file_name(prefix(&path) + end));
        fs::write(&abandoned, "half").unwrap();
        let writer = File::create(&live).unwrap();
        writer.lock().unwrap();
        Draft::new(&path).unwrap().commit().unwrap();
        assert_eq!([&path, &abandoned, &live].map(|file| file.exists()), [true, false, true]);
    }
}
