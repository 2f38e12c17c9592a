//! The `popfit` command.

#![forbid(unsafe_code)]

mod arrays;
mod bench;
mod job;
mod output;
mod plan;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Compiles an ONNX model into one arena of known size, and runs it.
#[derive(Parser)]
#[command(name = "popfit", version)]
enum Command {
    /// Runs a model and prints a summary of each output
    Run(run::Args),
    /// Compiles a model and explains its memory
    Plan(plan::Args),
    /// Times warm runs of a model
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Plan(args) => plan::plan(&args),
        Command::Bench(args) => bench::bench(&args),
    };
    match report.and_then(|report| output::print(&report)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}{}", job::advice(&error)));
            ExitCode::FAILURE
        }
    }
}
