//! Saved programs: files that hold programs with their packed weights. `docs/saved.md` gives the format.
//!
//! ```no_run
//! use runtime::file::ProgramFile;
//! use runtime::Runner;
//!
//! let executable = ProgramFile::open("model.popfit".as_ref())?.load(0)?;
//! let runner = Runner::new(&executable);
//! # Ok::<(), runtime::Error>(())
//! ```

mod contents;
mod index;
mod loading;
mod reader;
mod retarget;
mod writer;

pub use contents::is_program;
pub use index::{Entry, FixedInput};
pub use reader::{ProgramFile, SavedProgram};
pub use writer::FileWriter;
