//! Compiles a graph for a model of Graphcore's IPU, and runs it on a simulator of that model.
//!
//! An IPU is many tiles, each with a small memory of its own. They compute, sync, and then exchange data on a
//! compiled schedule. A [`Program`] says what each tile holds, runs and sends. The [`Simulator`] gives each tile
//! its own bytes and computes the real outputs that way. No hardware is used: **every cycle count is an estimate**.
//!
//! ```
//! use ipu_backend::{Machine, Options, Program, Simulator};
//! use ir_core::{DType, Data, TensorType};
//! use ops::{Builder, Graph, MatMul};
//!
//! let mut graph = Graph::new("layer");
//! let x = graph.add_input("x", TensorType::new(DType::F32, [1, 64]))?;
//! let weights = graph.add_constant("weights", Data::new([64, 64], vec![0.5f32; 64 * 64])?);
//! let y = Builder::new(&mut graph).apply(MatMul, &[x, weights])?;
//! graph.add_output("y", y)?;
//!
//! // The weights take 16 KiB, so no one tile could hold them.
//! let machine = Machine::MK2.with_tiles(8).with_tile_bytes(4096);
//! let program = Program::compile(&graph, &Options::new(machine), &mut Default::default())?;
//! assert!(program.tiles().iter().all(|tile| tile.data_bytes + tile.code_bytes <= 4096));
//!
//! let outputs = Simulator::new(program.into(), 1)?.run(&[Data::new([1, 64], vec![1.0f32; 64])?])?;
//! assert_eq!(outputs, [Data::new([1, 64], vec![32.0f32; 64])?]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod attempt;
mod captures;
mod compile;
mod cost_model;
mod cycles;
mod error;
mod expand;
mod grid;
mod lower;
mod machine;
mod memory;
mod options;
mod plan;
mod program;
mod simulator;
mod split;
mod strided;
mod timeline;
mod training;
mod usage;

pub use cycles::Cycles;
pub use error::{Error, Overflow};
pub use grid::Grid;
pub use machine::Machine;
pub use options::Options;
pub use program::{Action, Contents, Program, Share, Stage, Step, Trained, Update, Variable};
use program::{Block, Codelet, Message, Place, Recipients, Vertex, Work};
pub use simulator::Simulator;
use strided::Loop;
pub use training::TrainingConfig;
pub use usage::{Culprit, Peak, TileUse};
