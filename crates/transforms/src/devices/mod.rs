//! Passes for a machine of several small devices, each with its own memory and its own code.
//!
//! They run in this order: [`micro_batch`], [`shard`], [`stream_weights`], [`outline`]. A weight, or a view of
//! one, has no placement: each device that reads it holds it.

mod balance;
mod copies;
mod micro_batch;
mod order;
mod outline;
mod phases;
mod recurring;
mod shard;
mod sharding;
mod transfer;

pub use micro_batch::micro_batch;
pub use outline::outline;
pub use phases::stream_weights;
pub use shard::shard;
pub use sharding::Sharding;
pub use transfer::Transfer;
