//! The repository's own commands.

mod commands;
mod compare;
mod kernels;
mod layers;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use commands::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Checks that each crate uses only the layers below it, then runs the tests
    Test {
        /// The layers to test, such as `regions` [default: all]
        layers: Vec<String>,
    },
    /// Runs the kernels' tests under AddressSanitizer
    Sanitize,
    /// Runs the kernels' tests for 64-bit ARM, under qemu
    Neon {
        /// A Rust installation that has that target, if this one cannot get it
        #[arg(long, value_name = "DIR")]
        toolchain: Option<PathBuf>,
    },
    /// Feeds the importer and the compiler with changed models, for 20 minutes unless told otherwise
    #[command(disable_help_flag = true)]
    Fuzz {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measures popfit beside ONNX Runtime. It needs Python 3.11, GNU time and the network
    Compare {
        /// Where the Python environment and the models are made and kept
        #[arg(long, value_name = "DIR", default_value = "target/compare")]
        work: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { layers } => test(&layers),
        Task::Sanitize => kernels::sanitize(),
        Task::Neon { toolchain } => kernels::neon(toolchain.as_deref()),
        Task::Fuzz { arguments } => run(cargo().args(["run", "--package", "fuzz", "--"]).args(arguments)),
        Task::Compare { work } => compare::compare(&work),
    }
}

fn test(chosen: &[String]) -> Result<()> {
    let workspace = layers::Workspace::read()?;
    workspace.check()?;
    let mut command = cargo();
    command.arg("test");
    if chosen.is_empty() {
        command.arg("--workspace");
    }
    for layer in chosen {
        command.args(["--package", workspace.package_of(layer)?]);
    }
    run(&mut command)
}
