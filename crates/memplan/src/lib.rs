//! Assigns an offset to each of a list of buffers with live ranges, in as little memory as it can, and says
//! whether that is proven to be the least. It knows no graph.
//!
//! ```
//! use memplan::pack::{Buffer, Options, pack};
//!
//! // A chain x -> y -> z of 16 floats each: x is dead by the time that z is written.
//! let buffers = [0..1, 0..2, 1..2].map(|steps| Buffer::new(steps, 64).aligned(4));
//! let packing = pack(&buffers, &Options::default())?;
//! assert_eq!(packing.height(), 128);
//! assert_eq!(packing.offsets()[0], packing.offsets()[2]);
//! assert!(packing.is_optimal());
//! # Ok::<(), memplan::pack::PackError>(())
//! ```

#![forbid(unsafe_code)]

pub mod pack;
