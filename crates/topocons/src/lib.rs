//! Ordering constraints on a graph's ops, and a scheduler that minimises peak memory.
//!
//! - [`TopoCons`] holds edges that say "this op runs before that one", and refuses any cycle.
//! - [`final_consumer_constraints`] gives the edges that let an op overwrite its input.
//! - [`schedule()`] orders a graph, counting memory that tensors share only once.
//! - [`Problem`] is the same scheduler for numbered ops and buffers, with no graph.
//! - [`LiveRange`] and [`LiveBytes`] give the liveness of values once the order is fixed.
//!
//! All of it works on your own op type. `examples/in_place.rs` is a whole in-place pass.
//!
//! ```
//! use aliases::{Aliases, Aliasing};
//! use ir_core::{DType, Graph, TensorType};
//! use topocons::{Options, Sizes, TopoCons, final_consumer_constraints, schedule};
//!
//! struct Compute;
//! impl Aliasing for Compute {}
//!
//! let ty = TensorType::new(DType::F32, [100]);
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", ty.clone())?;
//! let relu = graph.add_op(Compute, &[x], [("y", ty.clone())])?;
//! let norm = graph.add_op(Compute, &[x], [("n", ty)])?;
//! let aliases = Aliases::new(&graph)?;
//!
//! // If relu is to overwrite x, norm has to read it first.
//! let mut cons = TopoCons::new();
//! cons.insert_all(&graph, final_consumer_constraints(&aliases, x, relu)?)?;
//! let found = schedule(&aliases, &cons, &Sizes::default(), &Options::default())?;
//! assert_eq!((found.order, found.peak_bytes), (vec![norm, relu], 800));
//!
//! // So norm cannot overwrite it too.
//! let refusal = cons.insert_all(&graph, final_consumer_constraints(&aliases, x, norm)?).unwrap_err();
//! assert_eq!(refusal.to_string(), "the order would have a cycle: op1 -> op0 -> op1");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # How the scheduler works
//!
//! It cuts the problem at the ops that all others precede or follow, and works on the segments with the
//! highest peaks. On each it tries depth-first orders, branch and bound, and simulated annealing,
//! and stops as soon as it meets a lower bound: a minimum cut at the op where memory peaks, or the
//! end of the branch and bound. Its limit counts work, not time, so the same problem always gets the
//! same order.

#![forbid(unsafe_code)]

mod constraint;
mod constraints;
mod error;
mod final_consumer;
mod limits;
mod liveness;
mod schedule;

pub use constraint::Constraint;
pub use constraints::TopoCons;
pub use error::Error;
pub use final_consumer::{final_consumer_constraints, final_consumer_constraints_in};
pub use liveness::{LiveBytes, LiveRange};
pub use schedule::{Lifetime, Options, Problem, Schedule, Sizes, schedule};
