//! Writing a file so that a crash leaves the old one or the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf, is_separator};

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

/// As in Linux.
const MOST_LINKS: usize = 40;

/// A file that exists keeps its permissions and the symbolic links to it. A pipe or a device is written to,
/// never replaced.
pub fn write<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let Some(mut draft) = draft(path)? else { return write(&mut File::options().write(true).open(path)?) };
    write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(linked(path)).map_err(|refused| refused.error)?;
    Ok(())
}

/// Refuses now a path that could not be written after long work. Gives the file's one name, unless it is a pipe
/// or a device.
pub fn check(path: &Path) -> io::Result<Option<PathBuf>> {
    let Some(draft) = draft(path)? else { return Ok(None) };
    Ok(Some(draft.path().canonicalize()?.with_file_name(linked(path).file_name().unwrap_or_default())))
}

/// Where the weights go of a model that is written to this path. It is beside the file, not a link to it, which
/// may stand for another model later.
pub fn external_data(model: &Path) -> io::Result<PathBuf> {
    if model.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("its weights need a file beside it"));
    }
    Ok(linked(model).with_added_extension("data"))
}

/// `None` for a pipe or a device.
fn draft(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let existing = match path.metadata() {
        Ok(existing) if existing.is_dir() => return Err(io::Error::other("it is a folder")),
        Ok(existing) if !existing.is_file() => return Ok(None),
        Ok(existing) if existing.permissions().readonly() => return Err(io::Error::other("it is read-only")),
        Ok(existing) => Some(existing),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(_) if path.to_string_lossy().ends_with(is_separator) => {
            return Err(io::Error::other("it names a folder"));
        }
        Err(_) => None,
    };
    let (path, mut builder) = (linked(path), tempfile::Builder::new());
    let prefix = draft_prefix(&path);
    builder.prefix(&prefix);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    // The error would name the draft, which the caller knows nothing of.
    let draft = builder.tempfile_in(path.with_file_name(".")).map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    })?;
    existing.map(|existing| draft.as_file().set_permissions(existing.permissions())).transpose()?;
    Ok(Some(draft))
}

/// Deletes the drafts of a file that kills have left, which would pile up if it is written again and again.
pub(crate) fn remove_drafts(path: &Path) -> io::Result<()> {
    let path = linked(path);
    let prefix = draft_prefix(&path);
    for entry in path.with_file_name(".").read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Where a symbolic link leads, whether or not anything is there yet.
fn linked(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
    std::iter::successors(Some(path.into()), follow).take(MOST_LINKS).last().unwrap_or_default()
}

/// The file's own name may be too long to add to.
fn draft_prefix(path: &Path) -> String {
    format!(".popfit-draft-{:016x}-", xxh3_64(path.file_name().unwrap_or_default().as_encoded_bytes()))
}
