//! Straight-line elementwise expressions, and the interpreter that runs them.

mod compile;
mod epilogue;
mod integers;
mod interpret;
mod nodes;

pub(crate) use compile::Code;
pub(crate) use epilogue::{BoundPrefix, CompiledEpilogue, Epilogue};
pub use nodes::{Binary, Expression, Unary, Value};
