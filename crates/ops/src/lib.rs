//! The op set, with everything that passes ask of an op.
//!
//! Each op is an [`Operator`]: it infers its outputs, says what it reads and may overwrite, builds its gradients,
//! and has a plain evaluation that is the oracle for every pass and back end.
//! A [`Builder`] adds ops to a graph.
//! A [`Registry`] builds them from a domain, a name, a version and attributes, as ONNX gives them.
//!
//! ```
//! use ir_core::{DType, Data, TensorType};
//! use ops::{Builder, Function, Ir, MatMul};
//!
//! let mut ir = Ir::new("layer");
//! let x = ir.main_mut().add_input("x", TensorType::new(DType::F32, [1, 2]))?;
//! let mut builder = Builder::new(ir.main_mut());
//! let weights = builder.constant(Data::new([2, 2], vec![1.0f32, -1.0, 2.0, -2.0])?);
//! let product = builder.apply(MatMul, &[x, weights])?;
//! let y = builder.apply(Function::Relu, &[product])?;
//! ir.main_mut().add_output("y", y)?;
//!
//! let outputs = ops::evaluate(&ir, &[Data::new([1, 2], vec![3.0f32, 4.0])?])?;
//! assert_eq!(outputs, [Data::new([1, 2], vec![11.0f32, 0.0])?]);
//! # Ok::<(), ops::Error>(())
//! ```

#![forbid(unsafe_code)]

mod aliasing;
mod backward;
mod builder;
mod cut;
mod error;
mod evaluator;
mod family;
mod interpreter;
mod maps;
mod op;
mod outline;
mod registry;
mod rules;
mod scalar;
mod signature;
mod verify;

pub use backward::{Backward, Gradients};
pub use builder::{Builder, Trip};
pub use cut::{ReductionAxes, TiledOp};
pub use error::{Error, describe};
pub use evaluator::{Evaluator, Operands, array, array_mut};
pub use family::*;
pub use interpreter::{evaluate, evaluate_op};
pub use op::{Custom, InPlace, Op, OpKind, Operator};
pub use outline::OutlineKey;
pub use registry::{Attribute, OpName, Registry, Request, Subgraph, onnx_dtype};
pub use scalar::Scalar;
pub use signature::Signature;
pub use verify::{verify, verify_types};

/// A graph of these ops.
pub type Graph = ir_core::Graph<Op>;
/// A main graph and subgraphs of these ops.
pub type Ir = ir_core::Ir<Op>;
