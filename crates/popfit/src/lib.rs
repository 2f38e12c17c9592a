//! Compiles an ONNX model ahead of time into one arena whose size is known before the first run.
//!
//! ```
//! use popfit::{Model, Options};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! # let one = [0.0, 0.0, 0.0, 16.0, 16.0, 0.0, 0.0, 0.0f32].repeat(8);
//! let compiled = Model::open("examples/digits/model.onnx")?.compile(&Options::default().dim("batch", 1))?;
//! println!("a run needs {} bytes", compiled.arena_bytes());
//! let mut instance = compiled.instance()?;
//! instance.set_input("pixels", &one)?;
//! instance.run()?;
//! assert_eq!(instance.output::<i64>("digit")?, [1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Compiled`] model holds the weights and can be shared between threads. Each [`Instance`] has an
//! arena, which holds its inputs, outputs, intermediates and scratch, so a run allocates nothing.
//!
//! [`Model::save`] writes a compiled model to a file, which [`Model::open`] also takes. Under [`Options::memory_limit`],
//! weights are streamed as far as they must be.
//!
//! [`Model::trainer`] gives a [`Trainer`], which trains the weights in an arena of its own.
//! [`Options::ipu`] compiles for a simulator of Graphcore's IPU instead, and the rest stays the same.

#![forbid(unsafe_code)]

mod arena;
mod atomic_file;
mod chunks;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compile;
mod compiled;
mod emit;
mod error;
mod explain;
mod export;
#[cfg(feature = "generate")]
pub mod generate;
mod inputs;
mod instance;
mod limit;
mod mapped;
mod memory;
mod model;
#[cfg(feature = "npz")]
pub mod npz;
mod options;
mod report;
mod save;
mod saved;
mod session;
mod simulated;
mod slot;
pub mod text;
mod train;

pub use arena::Arena;
pub use atomic_file::{check_destinations, write_atomically};
pub use chunks::{Chunking, Stack};
pub use compiled::Compiled;
pub use error::Error;
pub use explain::{BufferInfo, Explanation, StepInfo, TensorInfo, WeightGroup};
pub use host_backend::Error as BackendError;
pub use inputs::{Conversion, InputValues};
pub use instance::{InputMut, Instance};
pub use ir_core::{DType, Data, Element, Shape, TensorType, bf16, f16};
pub use kernels::{Level as SimdLevel, Machine};
pub use memory::MemoryUse;
pub use model::Model;
pub use mpi::{Error as MpiError, World};
pub use onnx_io::{
    ClassLabels, DeclaredInput, Dim, Error as ImportError, Export, Labels, Metadata, Role, ValueInfo,
};
pub use ops::{Ir, Registry};
pub use options::Options;
pub use report::{Profile, median};
pub use runtime::{Error as RuntimeError, Executable, Program, Runner};
pub use save::SaveReport;
pub use session::{Input, Outputs, Session};
pub use train::error::TrainError;
pub use train::{
    Batch, Dataset, Event, ParameterRole, RunConfig, RunRecord, Schedule, Score, TensorStatus, Traffic,
    Trainer, Training, TrainingRun,
};
pub use transforms::{Budget, FitReport, LiveSegment, Progress, Rewrite, RewriteKind, TradeOff};
pub use transforms::{Loss, Optimizer, PassRecord};

/// What [`Options::ipu`] takes, and what [`Explanation::ipu`] gives. The `ipu-backend` crate has the rest.
pub mod ipu {
    pub use ipu_backend::{Cycles, Error, Machine, Options, Program};
}

/// What a plan for a [microcontroller](Options::mcu) is made of.
pub mod mcu {
    pub use mcu_backend::{Error, Program};
}

/// The manual's Rust examples, which the tests compile.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/training.md")]
    struct Training;
    #[doc = include_str!("../../../docs/runtime.md")]
    struct Runtime;
    #[doc = include_str!("../../../docs/ranges.md")]
    struct Ranges;
    #[doc = include_str!("../../../docs/saved.md")]
    struct Saved;
    #[doc = include_str!("../../../docs/memory-limit.md")]
    struct MemoryLimit;
    #[cfg(feature = "generate")]
    #[doc = include_str!("../../../docs/generation.md")]
    struct Generation;
}
