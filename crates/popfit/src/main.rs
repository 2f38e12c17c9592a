//! The `popfit` command.

#![forbid(unsafe_code)]

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mapping::LimitedAllocator = mapping::LimitedAllocator;

fn main() -> ExitCode {
    popfit::cli::main(std::env::args_os()).into()
}
