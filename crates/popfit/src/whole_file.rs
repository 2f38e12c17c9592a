//! Writing a file so that a crash leaves the old one or the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

/// A file that exists keeps its permissions and the symbolic links to it. A pipe or a device is written to,
/// never replaced.
pub fn write<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    let (path, mut builder) = (&real(path)?, tempfile::Builder::new());
    let prefix = draft_prefix(path);
    builder.prefix(&prefix);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    // The error would name the draft, which the caller knows nothing of.
    let mut draft =
        builder.tempfile_in(path.parent().unwrap_or(path)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
            kind => kind.into(),
        })?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|refused| refused.error)?;
    Ok(())
}

/// Deletes the drafts of a file that kills have left, which would pile up if it is written again and again.
pub(crate) fn remove_drafts(path: &Path) -> io::Result<()> {
    let path = real(path)?;
    let prefix = draft_prefix(&path);
    for entry in path.parent().unwrap_or(&path).read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn real(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

/// The file's own name may be too long to add to.
fn draft_prefix(path: &Path) -> String {
    format!(".popfit-draft-{:016x}-", xxh3_64(path.file_name().unwrap_or_default().as_encoded_bytes()))
}
