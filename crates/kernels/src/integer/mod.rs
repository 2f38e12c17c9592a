//! Kernels on 8-bit integers.
//!
//! A matmul and a convolution are one method. A block of rows, which for a convolution are whole windows, is *staged*:
//! gathered into scratch, padded with the zero point, and put into the form that the level's instruction takes. Register
//! tiles multiply those by panels of weights, and correct the sums for both zero points.

mod conv;
mod lookup;
mod matmul;
mod maximum;
mod product;
mod rows;
mod tile;

pub use conv::IntegerConv;
pub use lookup::Lookup;
pub use matmul::IntegerMatMul;
pub(crate) use maximum::ByteMaximum;
