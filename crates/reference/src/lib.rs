//! The attributes, the shape rule and the reference evaluation of each built-in op.
//!
//! An [`Evaluation`] is an [`Op`] prepared for the types of its operands. It is plain data, and running it allocates
//! nothing. It is the oracle for every pass and kernel, and it runs the ops that have no tuned kernel.
//!
//! ```
//! use reference::{Evaluation, Gather};
//! use tensor::{DType, TensorType};
//!
//! let [table, indices] = [3, 2].map(|len| TensorType::new(DType::I8, [len]));
//! let gather = Evaluation::new(Gather { axis: 0 }.into(), vec![table, indices.clone()], vec![indices])?;
//! assert_eq!(gather.to_string(), "Gather<axis 0>(i8[3], i8[2]) -> i8[2]");
//!
//! let mut result = [0; 2];
//! gather.run(&[&[10, 20, 30], &[2, 0]], &mut [&mut result], &mut [])?;
//! assert_eq!(result, [30, 10]);
//! # Ok::<(), reference::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod definition;
mod error;
mod evaluation;
mod family;
mod math;
mod number;
mod op;
mod operands;
mod random;

mod ranges;
pub mod shapes;

pub use definition::Definition;
pub use error::Error;
pub use evaluation::Evaluation;
pub use family::*;
pub use op::Op;
pub use ranges::InputAxis;
