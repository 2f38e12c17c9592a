//! Files mapped into memory, which stay safe to read whatever becomes of them, and control of what a process has resident.
//!
//! ```
//! use mapping::Mapping;
//!
//! let file = tempfile::NamedTempFile::new()?;
//! std::fs::write(&file, "weights")?;
//! let mapping = Mapping::open(file.path())?;
//! assert_eq!(mapping.as_ref(), b"weights");
//! mapping.check()?; // What was read counts only now.
//!
//! std::fs::write(&file, "cut")?;
//! assert!(mapping.check().is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![allow(unsafe_code)]

mod allocator;
mod error;
mod file;
#[cfg(unix)]
mod guard;
mod reader;
mod resident;
mod set;
#[cfg(unix)]
mod snapshot;
mod spill;
mod watch;

pub use allocator::{AllocationLimit, LimitedAllocator, limit_allocations, most_needed, unlimit_allocations};
pub use error::Error;
pub use file::Mapping;
pub use resident::{Usage, avoid_huge_pages, map_code_in_pieces, trim_heap, unmap_code};
pub use set::MappedFiles;
pub use spill::spill_file;
pub use watch::FileWatch;
