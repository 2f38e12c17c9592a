//! The native part of the Python package. `python/popfit` wraps it, and `_native.pyi` there has its signatures.

#![allow(unsafe_code)]

mod arrays;
mod detached;
mod error;
mod generate;
mod instance;
mod model;
mod options;
mod session;
mod stream;
mod train;

use pyo3::prelude::*;

/// It does nothing until the command line asks it to keep a limit.
#[global_allocator]
static ALLOCATOR: mapping::LimitedAllocator = mapping::LimitedAllocator;

/// Runs the `popfit` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| popfit::cli::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        detached::{after_fork, before_fork},
        error::{InputError, ModelError, PopfitError},
        generate::{Chat, Generator},
        instance::Instance,
        main,
        model::{Compiled, Model, Plan},
        session::Session,
        stream::Stream,
        train::Trainer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
