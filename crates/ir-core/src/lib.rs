//! Tensor graphs and subgraphs over any op type.
//!
//! A [`Graph`] holds typed tensors and the ops that join them. It knows nothing of what an op
//! computes: the payload `O` is yours. Every edit succeeds or changes nothing, and none can make a
//! cycle. An [`Ir`] is a main graph with its subgraphs.
//!
//! ```
//! use ir_core::{DType, Graph, TensorType};
//!
//! let ty = TensorType::new(DType::F32, [2, 3]);
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", ty.clone())?;
//! let relu = graph.add_op("relu", &[x], [("y", ty)])?;
//! graph.add_output("result", graph[relu].outputs()[0])?;
//! graph.verify()?;
//!
//! assert_eq!(
//!     graph.to_string(),
//!     "graph example {\n  input %x: f32[2,3]\n  %y: f32[2,3] = relu(%x)\n  output result = %y\n}\n"
//! );
//! # Ok::<(), ir_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod data;
mod error;
mod graph;
mod id;
mod ir;
mod node;
mod print;
mod ranking;
mod tensor;

pub use ::tensor::{
    AxisSlice, Condition, DType, Element, Error as ShapeError, Extent, Layout, MAX_RANK, Permutation, Scalar,
    Shape, Size, TensorType, Variable, bf16, f16,
};
pub use data::Data;
pub use error::Error;
pub use graph::{Graph, Output, Revision};
pub use id::{GraphId, OpId, TensorId};
pub use ir::{Ir, Subgraphs};
pub use node::{Node, Placement};
pub use ranking::Ranking;
pub use tensor::{Port, Source, Tensor};
