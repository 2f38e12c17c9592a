//! The mapped files that a result depends on.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::file::Mapping;
use crate::Error;

/// Some mapped files. Another process may write to one at any time, so what was computed from their bytes counts
/// only once they have passed a [`check`](Self::check).
#[derive(Clone, Default)]
pub struct MappedFiles(Vec<Mapping>);

impl MappedFiles {
    /// The files that any of these bytes lie in.
    pub fn holding<'a>(bytes: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let found = bytes.into_iter().filter_map(Mapping::holding);
        let distinct: BTreeMap<_, _> = found.map(|mapping| (mapping.as_ref().as_ptr(), mapping)).collect();
        Self(distinct.into_values().collect())
    }

    /// Drops the pages that have been read from the process. Those that are read again are mapped again.
    pub fn evict(&self) {
        self.0.iter().for_each(|mapping| mapping.evict(mapping.as_ref()));
    }

    /// Their sizes together.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|mapping| mapping.as_ref().len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Succeeds if all that has been read from them so far is as it was when they were opened. It takes one system
    /// call for each file, and allocates nothing.
    ///
    /// # Errors
    /// [`Error::Changed`], from the first change on.
    pub fn check(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(Mapping::check)
    }

    /// Does work that reads them. If one changes, that is the error, whatever the work made of the wrong bytes.
    pub fn read<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.check()?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.check()?;
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// As [`read`](Self::read), for work that writes their bytes out.
    pub fn write(&self, work: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
        self.read(|| Ok::<_, Error>(work())).map_err(std::io::Error::other)?
    }

    /// Maps a temporary copy in each file's place, after which no change to the file matters. A file for whose copy
    /// there is no ample room stays as it is.
    pub fn snapshot(&self) {
        #[cfg(unix)]
        self.0.iter().for_each(Mapping::snapshot);
    }
}

impl FromIterator<Mapping> for MappedFiles {
    fn from_iter<I: IntoIterator<Item = Mapping>>(mappings: I) -> Self {
        Self(Vec::from_iter(mappings))
    }
}

impl fmt::Debug for MappedFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|mapping| mapping.path())).finish()
    }
}
