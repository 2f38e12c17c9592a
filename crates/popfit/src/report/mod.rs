//! Plans and profiles for people and for scripts.

mod curves;
mod ipu;
mod mcu;
mod memory;
mod page;
mod plan;
mod profile;

pub use profile::{Profile, median};
