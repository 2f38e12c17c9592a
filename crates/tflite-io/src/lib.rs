//! Reads a TensorFlow Lite model into a graph of popfit's ops.
//!
//! Quantised operators become [fixed point](ops::FixedPoint), so every target rounds as TensorFlow Lite Micro does. Variables become
//! inputs and outputs, which [`Model::states`] pairs. An operator that is not supported is refused by its name.

#![forbid(unsafe_code)]

mod builtins;
mod import;
mod node;
mod operators;
mod table;
mod tensor;

pub use import::Model;
pub use table::is_tflite;
