//! Which elements of which tensors share memory.
//!
//! Implement [`Aliasing`] for your op type, to say which outputs are views of which inputs and what
//! each op reads and overwrites. [`Aliases`] then answers questions element by element, so the even
//! and odd columns of one tensor do not alias.
//!
//! ```
//! use aliases::{Alias, Aliases, Aliasing};
//! use ir_core::{DType, Graph, TensorType};
//! use regions::RegionMap;
//!
//! struct View(RegionMap);
//!
//! impl Aliasing for View {
//!     fn aliases(&self, _: &[&TensorType], _: &[&TensorType]) -> Result<Vec<Alias>, regions::Error> {
//!         Ok(vec![Alias::new(0, 0, self.0.clone())])
//!     }
//! }
//!
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", TensorType::new(DType::F32, [10]))?;
//! let mut slice = |name, range| -> Result<_, Box<dyn std::error::Error>> {
//!     let map = RegionMap::slice_along([10], 0, range)?;
//!     let ty = TensorType::new(DType::F32, map.target());
//!     let op = graph.add_op(View(map), &[x], [(name, ty)])?;
//!     Ok(graph[op].outputs()[0])
//! };
//! let (left, middle, right) = (slice("left", 0..5)?, slice("middle", 3..7)?, slice("right", 5..10)?);
//!
//! let aliases = Aliases::new(&graph)?;
//! assert!(!aliases.overlaps(left, right)?);
//! assert_eq!(aliases.overlap(right, middle)?.to_string(), "[2:4] of [4]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # No stale answers
//!
//! The analysis borrows its graph, so the graph cannot change behind it. A pass that edits as it
//! asks uses [`AliasesMut`], whose edits cost as much as the op that they touch. [`AliasesMap`] holds
//! an analysis for each graph of an IR.
//!
//! ```compile_fail,E0502
//! # use {aliases::*, ir_core::*};
//! # struct Op;
//! # impl Aliasing for Op {}
//! let mut graph = Graph::<Op>::new("example");
//! let aliases = Aliases::new(&graph).unwrap();
//! graph.prune();
//! aliases.graph();
//! ```
//!
//! # Exactness
//!
//! Where [`regions`] has to over-approximate, so does this crate, and the region or map says so.
//! Memory that may be shared counts as shared.

#![forbid(unsafe_code)]

mod aliasing;
mod edit;
mod effects;
mod error;
mod lookup;
mod map;
mod origin;
mod query;
mod resolve;
mod table;
mod walk;

pub use aliasing::{Alias, Aliasing};
pub use edit::AliasesMut;
pub use error::Error;
pub use map::AliasesMap;
pub use origin::Origin;
pub use query::Aliases;
