//! Proves that a memory plan is right, by replaying its reads and writes.
//!
//! Describe the plan as a [`Trace`] and call [`Trace::check`]. It passes exactly when:
//!
//! - every value lies in the arena and is aligned to its element size;
//! - a view or a join addresses the very bytes of the elements that it stands for;
//! - no byte of a value is written between its making and a read of it (only the bytes of the value
//!   that is read count, so the dead columns of a buffer may be reused while others live);
//! - a write repeats no element;
//! - within a step, writes and scratch overlap neither each other nor a read, unless a write is
//!   declared to overwrite that read and has its place, element for element.
//!
//! The cost follows the number of events and axes, not of elements: overlap is decided by solving
//! an equation in the strides.
//!
//! ```
//! use checker::{Fault, Place, Selection, Step, Trace};
//!
//! // The left half of a matrix is overwritten while its right half lives on.
//! let half = |offset| Place::strided(offset, 4, &[1000, 8], &[16, 1]);
//! let mut trace = Trace::new(64_000);
//! let whole = trace.value(Place::dense(0, 4, &[1000, 16]));
//! let (right, result) = (trace.value(half(32)), trace.value(half(0)));
//! trace.given(whole);
//! trace.view(right, whole, Selection::strided(8, &[16, 1]));
//! trace.step(Step::new().read(right).write(result));
//! trace.keep(right);
//! assert_eq!(trace.check(), Ok(()));
//!
//! trace.keep(whole);
//! assert!(matches!(trace.check().unwrap_err().fault(), Fault::Overwritten { step: 0, .. }));
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod equation;
mod error;
mod footprint;
mod layout;
mod limits;
mod place;
mod replay;
mod selection;
mod trace;
mod write_log;

pub use error::{CheckError, Fault, Subject};
pub use place::Place;
pub use selection::Selection;
pub use trace::{Step, Trace, ValueId};
