//! Files mapped into memory, which stay safe to read whatever becomes of them.

#![allow(unsafe_code)]

mod file;
#[cfg(unix)]
mod guard;
mod set;
#[cfg(unix)]
mod snapshot;
mod watch;

pub(crate) use file::Mapping;
pub use set::MappedFiles;
pub use watch::FileWatch;
