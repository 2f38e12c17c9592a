//! The scheduler. `solve` ranks the demands, and `search` picks the methods that lower the peak.

mod anneal;
mod bound;
mod dag;
mod exact;
mod flow;
mod graph;
mod lists;
mod options;
mod polish;
mod problem;
mod search;
mod segments;
mod solve;
mod starts;
mod ties;
mod timeline;

pub use graph::{Sizes, schedule};
pub use options::{Options, Schedule};
pub use problem::{Lifetime, Problem};
