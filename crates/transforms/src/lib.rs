//! The passes that any target uses, and a builder for writing more.
//!
//! A graph goes through them in this order:
//!
//! 1. [`inline_calls`], for a target with no calls of its own;
//! 2. [`simplify`], and for gradients [`autodiff`] and then `simplify` again;
//! 3. the target's own fusions;
//! 4. [`Storage::plan`], which decides layouts, views, in-place ops and the order, by asking the [`Target`].
//!
//! [`fit`] repeats the last two on rewrites of the graph, until the plan is within a [`Budget`]. A target that streams its
//! weights calls [`cut_weights`] before that, and [`phases`] after.
//!
//! A target of several small devices takes [`micro_batch`], [`shard`], [`stream_weights`] and [`outline`] instead of the last two.
//!
//! ```
//! use ir_core::{DType, TensorType};
//! use ops::Ir;
//! use transforms::{TransformBuilder, simplify};
//!
//! let mut ir = Ir::new("example");
//! let mut builder = TransformBuilder::new(&mut ir);
//! let x = builder.input("x", TensorType::new(DType::F32, [2, 3]))?;
//! let turned = builder.transpose(x, &[1, 0], "turned")?;
//! let back = builder.transpose(turned, &[1, 0], "back")?;
//! let y = builder.add(x, back, "y")?;
//! builder.output(y)?;
//!
//! simplify(ir.main_mut())?;
//! assert!(ir.to_string().contains("%y: f32[2,3] = Add(%x, %x)"));
//! # Ok::<(), transforms::Error>(())
//! ```

#![forbid(unsafe_code)]

mod autodiff;
mod batch;
mod builder;
mod devices;
mod error;
mod fit;
mod inline;
mod log;
mod ranged;
mod reduction;
mod simplify;
mod storage;
mod streaming;
mod target;
mod training;
mod weights;

pub use autodiff::{autodiff, expose_gradients, gradient_inputs};
pub use builder::{Destination, TransformBuilder};
pub use devices::{Sharding, Transfer, micro_batch, outline, shard, stream_weights};
pub use error::Error;
pub use fit::{
    Budget, CostModel, FitReport, Planned, Planner, Progress, ProgressCallback, ResidentWeight, Rewrite,
    RewriteKind, TradeOff, fit, trade_offs,
};
pub use inline::inline_calls;
pub use log::{PassLog, PassRecord};
pub use ranged::{if_lengths_allow, keep_last, pack_outputs};
pub use simplify::{Rewrites, simplify, to_fixed_point, unquantise_activations};
pub use storage::{Allocation, LiveSegment, State, Storage, StorageOptions, TensorLocation};
pub use streaming::{WeightUse, cut_weights, phases, resident_ranks, stored_bytes};
pub use target::{Layouts, Target};
pub use training::{
    BatchShare, Collective, Lora, Loss, LossGraph, Objective, Optimizer, Rates, TrainingGraph,
    order_exchanges,
};
pub use weights::Weight;
