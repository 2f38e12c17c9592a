//! Offsets for buffers with lifetimes, such that two that are live together share no byte.
//!
//! An easy problem costs one pass of first fit, which usually reaches the lower bound. If it does
//! not, more orders and then backtracking searches are tried, until the capacity is met, the height
//! is proven to be the least, or the work limit is reached. Proofs come from the load, or from a
//! search that has run out of cases; with gaps and windows, only small problems are searched in full.
//!
//! Sizes that are multiples of their alignment make the bound much easier to reach.
//!
//! ```
//! use memplan::pack::{Buffer, Options, pack};
//!
//! // The first buffer dies from the front as the second fills up, so they can nearly coincide.
//! let draining = Buffer::new(0..3, 300).with_window(1..2, 100..300).with_window(2..3, 200..300);
//! let filling = Buffer::new(0..4, 300).with_window(0..1, 0..100).with_window(1..2, 0..200);
//! let packing = pack(&[draining, filling], &Options::default().capacity(400))?;
//! assert!(packing.fits());
//! assert_eq!(packing.offsets(), [100, 0]);
//! # Ok::<(), memplan::pack::PackError>(())
//! ```

mod bound;
mod buffer;
mod exhaustive;
mod fill;
mod first_fit;
mod intake;
mod meter;
mod occupancy;
mod options;
mod orders;
mod packing;
mod parts;
mod portfolio;
mod problem;
mod search;
mod solver;
mod sweep;

use std::ops::ControlFlow;

pub use buffer::{Buffer, PackError};
pub use options::Options;
pub use packing::{Packing, Progress};

/// Gives each buffer an offset. The same input always gives the same packing.
///
/// A capacity that cannot be met is no error: see [`Packing::fits`].
///
/// # Errors
/// If a buffer contradicts itself, pinned buffers collide, or the sizes add up to 2^60 or more.
pub fn pack(buffers: &[Buffer], options: &Options) -> Result<Packing, PackError> {
    pack_with(buffers, options, |_| ControlFlow::Continue(()))
}

/// Like [`pack`], but once there is a first packing it calls `watch` about every millisecond, or a few
/// dozen if there are many thousands of buffers. If that breaks, the best packing so far is the result.
///
/// # Errors
/// As for [`pack`].
pub fn pack_with(
    buffers: &[Buffer],
    options: &Options,
    mut watch: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Packing, PackError> {
    solver::solve(&problem::Problem::new(buffers)?, options, &mut watch)
}
