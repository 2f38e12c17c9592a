//! What a path stands for: links, streams, and the hidden files beside it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

/// As in Linux.
const MOST_LINKS: usize = 40;

/// Whether it is a pipe, a device or an open descriptor, which is written to and never replaced.
pub(super) fn is_stream(path: &Path) -> bool {
    descriptor(path).is_some()
        || path.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir())
}

/// The number of the open descriptor that a path such as `/dev/stdout` stands for.
fn descriptor(path: &Path) -> Option<u32> {
    let descriptors =
        Path::new("/dev/fd").canonicalize().or_else(|_| Path::new("/proc/self/fd").canonicalize()).ok()?;
    let link = links(path).find(|link| folder_of(link).canonicalize().is_ok_and(|own| own == descriptors))?;
    link.file_name()?.to_str()?.parse().ok()
}

pub(super) fn open_stream(path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    use std::os::fd::AsFd;
    match descriptor(path) {
        // To open it anew would lose its position in the file, which the shell shares.
        #[cfg(unix)]
        Some(1) => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        #[cfg(unix)]
        Some(2) => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        number => File::options().write(true).append(number.is_some()).open(path),
    }
}

/// A path, and then each that its symbolic links lead to.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), follow).take(MOST_LINKS)
}

/// Where a symbolic link leads, whether or not anything is there yet.
pub(super) fn linked(path: &Path) -> PathBuf {
    links(path).last().unwrap_or_default()
}

pub(super) fn folder_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

/// The name of a hidden file that goes with this one, whose own name may be too long to add to.
pub(super) fn companion(kind: &str, path: &Path) -> String {
    format!(".popfit-{kind}-{:016x}", xxh3_64(path.file_name().unwrap_or_default().as_encoded_bytes()))
}
