//! Compiles a graph for a microcontroller: one thread, no vectors, weights in flash, and as little RAM as can be had.
//!
//! Each op is cut into rows. A row is a call of a kernel and a buffer of its own, so the scheduler may interleave the layers, and the
//! packer may put a row wherever a dead one was. An output then overlaps the dead rows of its input, and a chain of layers holds only the
//! few rows that its windows still need, with nothing computed twice.
//!
//! ```
//! use ir_core::{DType, Data, TensorType};
//! use mcu_backend::Program;
//! use ops::{Builder, Function, Graph};
//!
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", TensorType::new(DType::F32, [64, 64]))?;
//! let y = Builder::new(&mut graph).apply(Function::Neg, &[x])?;
//! graph.add_output("y", y)?;
//!
//! let program = Program::compile(graph, &[], Default::default(), &mut Default::default())?;
//! assert!(program.arena_bytes() < 64 * 64 * 4 * 9 / 8);
//! assert_eq!(program.evaluate(&[Data::new([64, 64], vec![1f32; 4096])?])?[0].splat_value(), Some((-1.0).into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adapt;
mod arena;
mod calls;
mod check;
mod compile;
mod cost_model;
mod emit;
mod error;
mod flash;
mod lower;
mod program;
mod schedule;

pub use emit::{PortNotes, Quantisation, SourceFile};
pub use error::Error;
pub use program::{Buffer, Layer, Port, Program, Step};
