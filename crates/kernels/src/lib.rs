//! Neural network kernels that are planned ahead of time and run on strided views, SIMD and a thread pool.
//!
//! A [`Spec`] names a kernel and holds its parameters. [`Spec::plan`] takes the [`View`]s of its operands and a
//! [`Machine`], and gives a [`Kernel`] that says how much scratch it needs and how it wants its weights.
//! [`Kernel::run`] then allocates nothing and always gives the same bits.
//!
//! ```
//! use kernels::{Expression, Machine, MatMul, RawBuffer, Spec, ThreadPool, View};
//!
//! let mut relu = Expression::new();
//! let sum = relu.input(0);
//! relu.clamp(sum, 0.0, f32::INFINITY);
//!
//! let spec = Spec::MatMul(MatMul { epilogue: relu, ..MatMul::default() });
//! let (row, square) = (View::contiguous([1, 2]), View::contiguous([2, 2]));
//! let kernel = spec.plan(&[row.clone(), square], &row, &Machine::detect())?;
//!
//! let (a, b, mut output) = ([1.0f32, 2.0], [3.0f32, -4.0, 5.0, -6.0], [0.0f32; 2]);
//! let mut scratch = vec![0u8; kernel.scratch_bytes()];
//! let (inputs, pool) = ([RawBuffer::new(&a), RawBuffer::new(&b)], ThreadPool::new(1));
//! // SAFETY: the buffers are separate, live arrays.
//! unsafe { kernel.run(&pool, &inputs, RawBuffer::new_mut(&mut output), RawBuffer::new_mut(&mut scratch))? };
//! assert_eq!(output, [13.0, 0.0]);
//! # Ok::<(), kernels::Error>(())
//! ```
//!
//! Without the default feature `std` there are no threads and no `Pages`, and the available levels are those that
//! the build enables. Planning still needs an allocator.

#![cfg_attr(not(test), no_std)]
// Below `Kernel::run` every pointer is valid for one reason: the views were checked against
// the buffers. So each unsafe function states what it needs, and its body is not split into blocks.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]
// Tiles are indexed by row and by column, in loops that are meant to be unrolled.
#![allow(clippy::needless_range_loop)]

extern crate alloc;
#[cfg(all(feature = "std", not(test)))]
extern crate std;

mod address;
mod append;
mod attention;
mod block_matmul;
mod blocks;
mod byte_panels;
mod channelwise;
mod constant;
mod conv;
mod copy;
mod element;
mod elementwise;
mod error;
mod expression;
mod gather;
mod gemm;
mod integer;
mod kernel;
mod level;
mod list;
mod machine;
mod matmul;
mod matrix;
mod nest;
mod norm;
#[cfg(feature = "std")]
mod pages;
mod panel_source;
mod pooling;
mod recycler;
mod reduce;
mod resample;

mod resizable;
mod rows;
mod scan;
mod simd;
mod softmax;
mod spec;
#[cfg(test)]
mod tests;
mod thread_pool;
mod unpooling;
mod view;
mod weights;
mod window;

pub use append::Append;
pub use attention::{Attention, AttentionGradient};
pub use block_matmul::BlockMatMul;
pub use constant::Constant;
pub use conv::{Conv, WeightGradient, WinogradUse};
pub use elementwise::Elementwise;
pub use error::Error;
pub use expression::{Binary, Expression, Unary, Value};
pub use gather::Gather;
pub use integer::{IntegerConv, IntegerMatMul, Lookup};
pub use kernel::{Kernel, RawBuffer};
pub use level::Level;
pub use machine::Machine;
pub use matmul::MatMul;
pub use norm::Norm;
#[cfg(feature = "std")]
pub use pages::Pages;
pub use pooling::{Pooling, PoolingKind};
pub use reduce::{Reduce, Reduction};
pub use resample::Resample;

pub use resizable::ResizableKernels;
pub use scan::{ArgMax, CumSum};
pub use softmax::Softmax;
pub use spec::Spec;
pub use thread_pool::ThreadPool;
pub use unpooling::{MaxPoolIndices, Unpooling};
pub use view::View;
pub use weights::WeightFormat;
pub use window::Window;
