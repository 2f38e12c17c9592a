//! The `popfit` command.

#![forbid(unsafe_code)]

mod arrays;
mod bench;
mod export;
mod ipu;
mod job;
mod output;
mod pack;
mod page;
mod plan;
mod run;
mod schedule;
mod text;
mod train;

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
    /// Writes the simplified graph as standard ONNX
    Export(export::Args),
    /// Trains a model's weights, and writes it back with the new ones
    Train(Box<train::Args>),
    /// Gives offsets to any list of buffers with lifetimes
    Pack(pack::Args),
    /// Orders the ops of any graph for the lowest peak of memory
    Schedule(schedule::Args),
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Plan(args) => plan::plan(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Export(args) => export::export(&args),
        Command::Train(args) => train::train(&args),
        Command::Pack(args) => pack::pack(&args),
        Command::Schedule(args) => schedule::schedule(&args),
    };
    match report.and_then(|report| output::print(&report)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<train::Interrupted>() => {
            output::note(error);
            ExitCode::from(train::Interrupted::STATUS)
        }
        Err(error) => {
            output::note(format_args!("error: {error:#}{}", job::advice(&error)));
            ExitCode::FAILURE
        }
    }
}
