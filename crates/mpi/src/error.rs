//! Why ranks could not work together.

/// Why ranks could not work together.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A launcher started this process, but no MPI library could be loaded.
    #[error(
        "this is one of several ranks, but MPI cannot be loaded ({0}); set POPFIT_MPI to the library of the launcher's own MPI"
    )]
    NoLibrary(String),
    /// The library is not the launcher's, so it sees another number of ranks.
    #[error(
        "the launcher started {started} ranks, but {library} sees {seen}; set POPFIT_MPI to the library of the launcher's own MPI"
    )]
    #[non_exhaustive]
    WrongLibrary {
        /// Its file.
        library: String,
        /// The launcher's count.
        started: usize,
        /// The library's.
        seen: usize,
    },
    /// A function failed with this code.
    #[error("{0} failed with the code {1}")]
    Failed(&'static str, i32),
}
