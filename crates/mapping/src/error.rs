//! Why a file could not be read.

use std::io;
use std::path::PathBuf;

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// It was written to or cut short after it was opened.
    #[error("{} was changed while it was in use", path.display())]
    Changed {
        /// The file.
        path: PathBuf,
    },
}
