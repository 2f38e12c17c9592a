//! The few collectives that data-parallel training needs, from MPICH, Open MPI or any library with MPI's standard ABI.
//!
//! The library is loaded at run time, and only under a launcher such as `mpirun`. So building needs none, nor does a single process.
//!
//! ```
//! let mut total = [1f32];
//! if let Some(world) = mpi::World::join()? {
//!     world.all_reduce(mpi::Combine::SumF32, bytemuck::cast_slice_mut(&mut total))?;
//!     world.leave()?;
//! }
//! println!("there are {} ranks", total[0]);
//! # Ok::<(), mpi::Error>(())
//! ```

#![allow(unsafe_code)]

mod bucket;
mod error;
mod launcher;
mod library;
mod world;

pub use bucket::Bucket;
pub use error::Error;
pub use library::Combine;
pub use world::World;
