//! Kernels for microcontrollers. They need no `std` and no allocator, and have no way to panic.
//!
//! A kernel is a struct of plain numbers that computes one piece of a tensor, usually a row. It is given the address of each
//! operand, and so knows nothing of where the other rows lie. A struct's `Debug` form is also the Rust expression for it,
//! which is how `popfit emit` writes it beside a copy of the [modules](SOURCES) that it needs.

#![no_std]
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

/// Where an operand lies. A program that is emitted has a narrower type if its addresses allow.
pub type Address = u32;

macro_rules! modules {
    ($($name:ident),*) => {
        /// The name and the text of each module. One names the others that it needs by `super::`.
        pub const SOURCES: &[(&str, &str)] = &[$((stringify!($name), include_str!(concat!(stringify!($name), ".rs")))),*];
    };
}

pub mod bilinear;
pub mod depthwise;
pub mod dot;
pub mod elementwise;
pub mod fixed_point;
pub mod float_conv;
pub mod functions;
pub mod moves;
pub mod nest;
pub mod number;
pub mod pool;
pub mod product;
pub mod reduce;
pub mod requantise;
pub mod task;
pub mod transcendental;
pub mod window;

modules!(
    bilinear,
    depthwise,
    dot,
    elementwise,
    fixed_point,
    float_conv,
    functions,
    moves,
    nest,
    number,
    pool,
    product,
    reduce,
    requantise,
    task,
    transcendental,
    window
);
