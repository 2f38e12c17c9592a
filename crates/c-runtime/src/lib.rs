//! The part of popfit's C interface that loads and runs saved programs. `docs/c.md` describes it, and
//! `cargo xtask install-c` builds it. The comments on what is exported are those of `c/include/popfit.h`.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod instance;
mod program;
mod status;
mod tensor_info;

pub use instance::*;
pub use program::*;
pub use status::*;
pub use tensor_info::*;
