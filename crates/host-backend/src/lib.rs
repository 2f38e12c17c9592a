//! The CPU back end: it compiles a graph into a [`runtime::Program`].
//!
//! [`Plan::new`] fuses, lays out, schedules, lowers, assigns offsets and checks the program, and touches no weight.
//! [`Plan::into_executable`] then packs the weights and drops the graph.
//!
//! ```
//! use host_backend::{Options, Plan};
//! use ir_core::{DType, Data, TensorType};
//! use kernels::{Machine, Pages, ThreadPool};
//! use ops::{Builder, Function, Graph};
//!
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", TensorType::new(DType::F32, [3]))?;
//! let y = Builder::new(&mut graph).apply(Function::Relu, &[x])?;
//! graph.add_output("y", y)?;
//!
//! let plan = Plan::new(graph, &Options::new(Machine::detect()), &mut Default::default())?;
//! assert_eq!(plan.program().arena_bytes, 12); // The result overwrites the input.
//!
//! let pool = ThreadPool::new(1);
//! let executable = plan.into_executable(&Default::default(), &pool)?;
//! let mut arena = Pages::zeroed(12)?;
//! let mut runner = runtime::Runner::new(&executable);
//! runner.write_input(0, &[3], Data::vector(vec![-1.0f32, 0.5, 2.0]).bytes(), &mut arena, &pool)?;
//! runner.run(&mut arena, &pool)?;
//! assert_eq!(runner.output(0, &arena)?, Data::vector(vec![0.0f32, 0.5, 2.0]).bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod adapt;
mod arena;
mod cost_model;
mod emit;
mod error;
mod footprint;
mod fuse;
mod graph_plan;
mod limit;
mod lower;
mod options;
mod plan;
mod planner;
mod residency;
mod target;
mod unpacked;
mod weights;

pub use error::Error;
pub use footprint::Footprint;
pub use options::Options;
pub use plan::{Buffer, Plan, PlannedWeight, Step};
pub use unpacked::Unpacked;
pub use weights::{WeightCache, WeightWriter};
