//! Exact sets of tensor elements, and the maps that ops make between them.
//!
//! A [`Region`] is a set of elements of one shape: a box, every third column, or any union of such
//! things. A [`RegionMap`] says which elements of one shape are, or are read by, which elements of
//! another. Maps are plain data, which compose, invert, compare and print. An [`IndexBox`] is the
//! common special case of a region, one range for each axis, in a form that is cheap enough for a search.
//!
//! ```
//! use ir_core::AxisSlice;
//! use regions::{Reads, Region, RegionMap};
//!
//! // The even and odd columns of 2^40 elements have none in common.
//! let shape = [1 << 20, 1 << 20];
//! let columns = |start| Region::along(shape, 1, AxisSlice { start, step: 2, len: 1 << 19 });
//! assert!(!columns(0)?.overlaps(&columns(1)?)?);
//! assert!(columns(0)?.union(&columns(1)?)?.is_full());
//!
//! // Which input rows do rows 10..20 of two 3-tap convolutions read?
//! let rows = Reads::Window { axis: 0, stride: 1, dilation: 1, size: 3, padding: 1 };
//! let conv = RegionMap::reads([56, 64], [56, 64], [rows, Reads::All])?;
//! let needed = conv.then(&conv)?.backward(&Region::along([56, 64], 0, 10..20)?)?;
//! assert_eq!(needed.bounding_box(), Some([8..22, 0..64].into()));
//! # Ok::<(), regions::Error>(())
//! ```
//!
//! # Cost and exactness
//!
//! A set is stored as nested repeating runs of row-major positions, so cost follows its description
//! and not its size, and a reshape is free. A few sets have no short description, such as the
//! diagonal of a huge matrix after a transpose. Each operation therefore has a fixed allowance of
//! work. Past it, the result is a superset of the true one, and says so: see [`Region::is_exact`]
//! and [`RegionMap::is_exact`]. Whatever is derived from it stays a superset.

#![forbid(unsafe_code)]

mod access;
mod error;
mod index;
mod index_box;
mod map;
mod reads;
mod region;
mod set;
mod stripe;

pub use access::{Access, Accesses};
pub use error::Error;
pub use index::RegionIndex;
pub use index_box::{IndexBox, even_part};
pub use map::RegionMap;
pub use reads::Reads;
pub use region::Region;
pub use stripe::Stripe;
