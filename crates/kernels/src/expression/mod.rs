//! Straight-line elementwise expressions, and the interpreter that runs them.

mod activation;
mod compile;
mod epilogue;
mod integers;
mod interpret;
mod nodes;
mod requantise;

pub(crate) use compile::Code;
pub(crate) use epilogue::{BoundPrefix, CompiledEpilogue, Epilogue};
pub use nodes::{Binary, Expression, Unary, Value};
pub(crate) use requantise::Quantiser;
