//! Writing a file so that a crash leaves either the old one or the new one.

mod draft;
mod lock;
mod paths;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use draft::Draft;
pub(crate) use lock::Lock;
use paths::{folder_of, is_stream, linked};

use crate::Error;

/// Has `write` fill a new file, which then replaces any at `path` in one step. If anything fails, the old file stays.
///
/// A pipe, a device or an open descriptor is written to directly.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Error> {
    let attempt = || {
        let mut draft = Draft::new(path)?;
        write(draft.file())?;
        draft.commit()
    };
    attempt().map_err(|cause| Error::cannot_write(path, cause))
}

/// Refuses, before any long work, a destination that is one of the sources, is named twice, or cannot be written.
pub fn check_destinations(destinations: &[&Path], sources: &[&Path]) -> Result<(), Error> {
    let mut taken = Vec::new();
    for &path in destinations.iter().filter(|path| !is_stream(path)) {
        let existing = path.canonicalize().ok();
        if let Some(source) =
            sources.iter().find(|source| existing.is_some() && source.canonicalize().ok() == existing)
        {
            return Err(Error::WouldReplace(source.into()));
        }
        let name = Draft::new(path)
            .and_then(|_| canonical_name(path))
            .map_err(|cause| Error::cannot_write(path, cause))?;
        if taken.contains(&name) {
            return Err(Error::NamedTwice(name));
        }
        taken.push(name);
    }
    Ok(())
}

/// The one name of a file that need not exist yet.
fn canonical_name(path: &Path) -> io::Result<PathBuf> {
    let path = linked(path);
    Ok(folder_of(&path).canonicalize()?.join(path.file_name().unwrap_or_default()))
}

/// The file for the weights of a model that is written to this path. It is beside the model itself, not beside a link
/// to it, which may stand for another model later.
pub(crate) fn external_data(model: &Path) -> io::Result<PathBuf> {
    if is_stream(model) || model.is_dir() {
        return Err(io::Error::other("its weights need a file beside it"));
    }
    Ok(linked(model).with_added_extension("data"))
}
