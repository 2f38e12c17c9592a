//! The CPU back end: a graph becomes a fixed list of steps over one arena.
//!
//! [`Plan::new`] fuses, lays out, orders, lowers, packs and checks, and touches no weight. [`Executable::new`]
//! then packs the weights. A run allocates nothing.
//!
//! ```
//! use host_backend::{Executable, Options, Plan};
//! use ir_core::{DType, Data, TensorType};
//! use kernels::{Machine, Pages, Pool};
//! use ops::{Builder, Function, Graph};
//!
//! let mut graph = Graph::new("example");
//! let x = graph.add_input("x", TensorType::new(DType::F32, [3]))?;
//! let y = Builder::new(&mut graph).apply(Function::Relu, &[x])?;
//! graph.add_output("y", y)?;
//!
//! let plan = Plan::new(graph, &Options::new(Machine::detect()), &mut Default::default())?;
//! assert_eq!(plan.arena_bytes(), 12); // The result overwrites the input.
//!
//! let pool = Pool::new(1);
//! let executable = Executable::new(plan, &pool)?;
//! let mut arena = Pages::zeroed(executable.plan().arena_bytes())?;
//! executable.write_input(0, Data::vector(vec![-1.0f32, 0.5, 2.0]).bytes(), &mut arena, &pool)?;
//! executable.run(&mut arena, &pool)?;
//! let result = &arena[executable.plan().outputs()[0].bytes()];
//! assert_eq!(result, Data::vector(vec![0.0f32, 0.5, 2.0]).bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod adapt;
mod binding;
mod clock;
mod error;
mod executable;
mod fuse;
mod lower;
mod plan;
mod target;
mod weights;

pub use error::Error;
pub use executable::Executable;
pub use plan::{Buffer, Options, Plan, Slot, Step};
pub use weights::WeightCache;
