//! The repository's own commands.

mod layers;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Checks that each crate uses only the layers below it, then runs the tests
    Test {
        /// The layers to test, such as `regions` [default: all]
        layers: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { layers } => test(&layers),
    }
}

fn test(chosen: &[String]) -> Result<()> {
    let workspace = layers::Workspace::read()?;
    workspace.check()?;
    let mut command = cargo("test");
    if chosen.is_empty() {
        command.arg("--workspace");
    }
    for layer in chosen {
        command.args(["--package", workspace.package_of(layer)?]);
    }
    run(&mut command)
}

fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg(subcommand);
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}
