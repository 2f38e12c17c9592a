//! Small ONNX files from text, for tests, benchmarks and the fuzzer. It shares no code with the importer, and writes
//! whatever it is told to, however wrong.
//!
//! The syntax is ONNX's own, with three liberties. The header may be left out. `{...}` gives a tensor seeded
//! values. An output needs no type.
//!
//! ```
//! let model = onnx_text::parse("layer (float[batch, 2] x) => (y) <float[2, 3] w = {...}> { y = MatMul(x, w) }");
//! assert_eq!(model.graph.nodes[0].op, "MatMul");
//! assert!(model.encode().len() > 2 * 3 * 4);
//! ```

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the fields are those of ONNX's messages")]

mod encode;
mod model;
mod networks;
mod parse;
mod samples;
mod values;

pub use model::{Attribute, Declaration, Function, Graph, Model, Node, Tensor, Values};
pub use networks::networks;
pub use parse::parse;
pub use samples::samples;
pub use values::{difference, seeded};
