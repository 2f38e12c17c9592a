//! Memory planning that knows no graph, in two halves that share no code.
//!
//! - [`pack`](mod@pack) gives an offset to each of a list of buffers with lifetimes, in as little
//!   memory as it can, and says whether that is proven to be the least.
//! - [`check`] replays the strided reads and writes of a finished plan, whoever made it, and proves
//!   that every read sees the value that was meant.
//!
//! ```
//! use memplan::check::{Place, Step, Trace};
//! use memplan::pack::{Buffer, Options, pack};
//!
//! // A chain x -> y -> z of 16 floats each: x is dead by the time that z is written.
//! let buffers = [0..1, 0..2, 1..2].map(|steps| Buffer::new(steps, 64).aligned(4));
//! let packing = pack(&buffers, &Options::default())?;
//! assert_eq!(packing.height(), 128);
//! assert!(packing.is_optimal());
//!
//! let mut trace = Trace::new(128);
//! let [x, y, z] = [0, 1, 2].map(|i| trace.value(Place::dense(packing.offsets()[i] as usize, 4, &[16])));
//! trace.given(x);
//! trace.step(Step::new().read(x).write(y));
//! trace.step(Step::new().read(y).write(z));
//! trace.keep(z);
//! trace.check()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod check;
pub mod pack;
