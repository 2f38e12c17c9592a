//! A compiled model as plain data, and the executor that runs it in one arena.
//!
//! A [`Program`] lists steps: each is a kernel's name and parameters, with operands as offsets and strides. It holds
//! no closure, pointer or graph, so it can be printed, compared and made on another machine. Running one takes
//! three stages:
//!
//! 1. [`Program::check`] proves that every read sees the value that was meant. It trusts no planner.
//! 2. [`Executable::new`] takes the weights and prepares each step for this processor.
//! 3. A [`Runner`] runs the steps in an arena that the caller gives. It allocates nothing.
//!
//! `popfit::Compiled::executable` gives the executable of an ONNX model. The example below writes a program by hand.
//!
//! ```
#![doc = include_str!("../examples/softmax.rs")]
//! ```
//!
//! The module `file` saves a program with its weights, and loads it again.
//!
//! Without its default features, the crate needs only `core` and `alloc`, and runs on the caller's thread.

#![no_std]

extern crate alloc;
#[cfg(feature = "file")]
extern crate std;

mod check;
mod error;
mod executable;
#[cfg(feature = "file")]
pub mod file;
mod footprint;
mod gaps;
mod lengths;
mod load;
mod print;
mod program;
mod random;
mod runner;
mod steps;
mod streaming;
mod view;

pub use bytes::Bytes;
pub use check::CheckedProgram;
pub use error::Error;
pub use executable::{CustomKernel, Executable};
pub use kernels::{Error as KernelError, Level, Machine, ThreadPool};
pub use load::{MAX_OPERANDS, reference_scratch_bytes};
pub use program::{
    Action, Alias, AliasKind, Block, Body, Instruction, Operand, Port, Program, Requirement, Residency,
    State, Step, Value, ValueId, WeightSegment,
};
pub use random::{RANDOM_KEY, random_key};
pub use runner::Runner;
pub use streaming::{Segment, WeightStore, staging_bytes};
pub use view::{BufferView, Memory};
