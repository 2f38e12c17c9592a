//! The weights that the steps read, each held once in the form that its kernel wants.

mod cache;
mod load;
mod source;
mod table;
mod writer;

pub use cache::WeightCache;
pub(crate) use load::load;
pub(crate) use source::SegmentSource;
pub(crate) use table::{WeightTable, segment_bytes};
pub use writer::WeightWriter;
