//! Neural network kernels that are planned ahead of time and run on strided views, SIMD and a thread pool.
//!
//! A spec such as [`MatMul`] describes an operation on [`View`]s. Its `build` plans it for a [`Machine`],
//! cheaply and without touching any data, and gives a [`Kernel`] that says how much scratch it needs and
//! how it wants its weights. [`Kernel::run`] then allocates nothing and always gives the same bits.
//!
//! ```
//! use kernels::{Epilogue, Handle, Machine, MatMul, Pool, Program, View};
//!
//! let mut relu = Program::new();
//! let sum = relu.input(0);
//! relu.clamp(sum, 0.0, f32::INFINITY);
//!
//! let mut spec = MatMul::new(View::contiguous([1, 2]), View::contiguous([2, 2]), View::contiguous([1, 2]));
//! spec.epilogue = Epilogue::new(relu, vec![]);
//! let kernel = spec.build(&Machine::detect())?;
//!
//! let (a, b, mut output) = ([1.0f32, 2.0], [3.0f32, -4.0, 5.0, -6.0], [0.0f32; 2]);
//! let mut scratch = vec![0u8; kernel.scratch_bytes()];
//! let inputs = [Handle::new(&a), Handle::new(&b)];
//! // SAFETY: the handles come from separate, live arrays.
//! unsafe { kernel.run(&Pool::new(1), &inputs, Handle::new_mut(&mut output), Handle::new_mut(&mut scratch))? };
//! assert_eq!(output, [13.0, 0.0]);
//! # Ok::<(), kernels::Error>(())
//! ```

// Below `Kernel::run` nearly every line follows a pointer for one reason: the views were checked against
// the buffers. So each unsafe function states what it needs, and its body is not split into blocks.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]
// Tiles are indexed by row and by column, in loops that are meant to be unrolled.
#![allow(clippy::needless_range_loop)]

mod attention;
mod blocks;
mod channelwise;
mod conv;
mod copy;
mod element;
mod elementwise;
mod error;
mod gemm;
mod kernel;
mod machine;
mod matmul;
mod matrix;
mod nest;
mod norm;
mod pages;
mod pool;
mod pooling;
mod program;
mod reduce;
mod resample;
mod rows;
mod simd;
mod softmax;
mod supply;
#[cfg(test)]
mod tests;
mod unpooling;
mod view;
mod weights;
mod window;

pub use attention::{Attention, AttentionGradient};
pub use conv::{Conv, Prologue, WeightGradient};
pub use copy::StridedCopy;
pub use element::Element;
pub use elementwise::Elementwise;
pub use error::Error;
pub use kernel::{Handle, Kernel};
pub use machine::{Level, Machine};
pub use matmul::MatMul;
pub use norm::Norm;
pub use pages::Pages;
pub use pool::Pool;
pub use pooling::{Pooling, PoolingKind};
pub use program::{Binary, Epilogue, Program, Unary, Value};
pub use reduce::{Reduce, Reduction};
pub use resample::Resample;
pub use softmax::Softmax;
pub use unpooling::{MaxPoolIndices, Unpooling};
pub use view::View;
pub use weights::WeightFormat;
pub use window::Window;
