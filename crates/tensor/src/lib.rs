//! Element types, shapes and strided layouts: what describes a tensor without a graph.
//!
//! ```
//! use tensor::{DType, Layout, Permutation, TensorType};
//!
//! let ty = TensorType::new(DType::F32, [2, 3]);
//! assert_eq!((ty.to_string(), ty.byte_len()), ("f32[2,3]".into(), 24));
//!
//! let transposed = Layout::dense(ty.shape).transposed(&Permutation::new([1, 0])?).unwrap();
//! assert_eq!(transposed.strides(), [1, 3]);
//! assert!(transposed.positions().eq([0, 3, 1, 4, 2, 5]));
//! # Ok::<(), tensor::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod condition;
mod dtype;
mod error;
mod layout;
mod permutation;
mod scalar;
mod shape;
mod size;

pub use condition::Condition;
pub use dtype::{DType, Element};
pub use error::Error;
pub use half::{bf16, f16};
pub use layout::{AxisSlice, Layout};
pub use permutation::Permutation;
pub use scalar::Scalar;
pub use shape::{Extent, MAX_RANK, Shape, TensorType};
pub use size::{Size, Variable};
