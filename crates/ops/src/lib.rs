//! The op set, with everything that passes ask of an op.
//!
//! Each op is an [`Operator`]: it infers its outputs, says what it reads and whether it can run in place, builds
//! its gradients, and has a reference evaluation that is the oracle for every pass and back end.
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
mod flow;
mod gradients;
mod interpreter;
mod maps;
mod op;
mod outline;
mod queries;
mod registry;
mod signature;
mod verify;

pub use builder::{RANDOM_KEY, Trip};
pub use error::Error;
pub use evaluator::{Evaluator, Operands, array, array_mut};
pub use flow::Flow;
pub use gradients::Gradients;
pub use interpreter::{evaluate, evaluate_op};
pub use ir_core::Scalar;
pub use op::{
    Backward, Builder, Call, Control, Custom, Fused, Graph, InPlace, Ir, Op, OpKind, Operator, ReductionAxes,
    TiledOp,
};
pub use outline::OutlineKey;
pub use queries::{describe, sum_type};
pub use reference::{
    Append, Attention, AttentionGradient, Blend, BlockDequantise, BlockMatMul, Concat, Conv, Cumulative,
    CumulativeKind, Dynamic, DynamicKind, Error as ReferenceError, FixedPoint, Function, Gather,
    GatherElements, GridSample, IntegerConv, IntegerMatMul, Interpolation, Iota, Mask, MatMul,
    MaxPoolIndices, Measure, Multiplier, Norm, NormScale, Pad, PaddingMode, Pool, PoolKind, Reduce,
    ReduceKind, Repack, Resample, RoiKind, RoiPool, Rounding, SampleGradient, Saturation, Scatter, Sizes,
    Softmax, SortRows, Suppress, TopK, TreeEnsemble, TrueIndices, Unpool, View, WeightGradient, Window,
    ZeroedRows,
};
pub use registry::{Attribute, OpName, Registry, Request, Subgraph, onnx_dtype};
pub use signature::Signature;
pub use verify::{verify, verify_types};
