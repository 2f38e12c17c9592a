//! Phased execution, for any target whose memory cannot hold all the weights.
//!
//! [`cut_weights`] makes each op's weights small enough to be loaded. [`phases`] groups the steps whose weights are
//! fetched together, and [`resident_ranks`] chooses those that are worth keeping in the room that is left.

mod cut;
mod phases;

pub use cut::{cut_weights, stored_bytes};
pub use phases::{WeightUse, phases, resident_ranks};
