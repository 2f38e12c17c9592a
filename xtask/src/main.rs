//! The repository's own commands.

mod commands;
mod compare;
mod cycles;
mod gate;
mod install_c;
mod kernels;
mod layers;
mod python;
mod release;
mod revision;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use commands::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Checks that each crate uses only the layers below it and has no import cycles, then runs the tests
    Test {
        /// The layers to test, such as `regions` [default: all]
        layers: Vec<String>,
    },
    /// Runs the benchmarks of every layer
    Bench {
        /// The layers to measure [default: all]
        layers: Vec<String>,
        /// Passed on to criterion, such as a filter or --quick
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Holds the exact figures against benches/baseline.json, and the times against another revision's
    Gate {
        /// Only the exact figures that need no download
        #[arg(long, conflicts_with_all = ["against", "work"])]
        quick: bool,
        /// Write the figures into the baseline
        #[arg(long)]
        bless: bool,
        #[command(flatten)]
        args: gate::Args,
    },
    /// All that a release must pass: the tests, packaging, the check against the last manual, and the gate.
    /// It needs Python 3.11 and the network
    Release(gate::Args),
    /// Builds the C libraries, and installs them with their header and their files for pkg-config and CMake
    InstallC(install_c::Args),
    /// Runs the kernels' tests under AddressSanitizer
    Sanitize,
    /// Runs the kernels' tests for 64-bit ARM, under qemu
    Neon {
        /// A Rust installation that has that target, if this one cannot get it
        #[arg(long, value_name = "DIR")]
        toolchain: Option<PathBuf>,
    },
    /// Runs the kernels' tests for AVX-512 under Bochs, where the processor lacks it
    Avx512 {
        /// A Linux kernel for the emulated machine, such as Debian's /boot/vmlinuz-*
        #[arg(long, value_name = "FILE")]
        linux: PathBuf,
    },
    /// Feeds the importer and the compiler with changed models, for 20 minutes unless told otherwise
    #[command(disable_help_flag = true)]
    Fuzz {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measures popfit beside ONNX Runtime and PyTorch. It needs Python 3.11, GNU time and the network
    Compare {
        /// Where the Python environment and the models are made and kept
        #[arg(long, value_name = "DIR", default_value = "target/compare")]
        work: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { layers } => for_layers(&["test"], &layers, &[]),
        Task::Bench { layers, arguments } => for_layers(&["bench", "--bench", "*"], &layers, &arguments),
        Task::Gate { quick: true, bless, .. } => gate::quick(bless),
        Task::Gate { args, bless, .. } => gate::whole(&args, &args.revision("HEAD")?, bless),
        Task::Release(args) => release(&args),
        Task::InstallC(args) => install_c::install(&args),
        Task::Sanitize => kernels::sanitize(),
        Task::Neon { toolchain } => kernels::neon(toolchain.as_deref()),
        Task::Avx512 { linux } => kernels::avx512(&linux),
        Task::Fuzz { arguments } => {
            run(cargo().args(["run", "--package", "fuzz", "--example", "fuzz", "--"]).args(arguments))
        }
        Task::Compare { work } => compare::compare(&work),
    }
}

/// Runs one of Cargo's commands on the chosen layers, or on the whole workspace.
fn for_layers(words: &[&str], chosen: &[String], passed_on: &[String]) -> Result<()> {
    let workspace = layers::Workspace::read()?;
    workspace.check()?;
    cycles::check()?;
    let mut command = cargo();
    command.args(words);
    if chosen.is_empty() {
        // Its tests are in Python.
        command.args(["--workspace", "--exclude", "popfit-python"]);
    }
    for layer in chosen {
        command.args(["--package", workspace.package_of(layer)?]);
    }
    run(command.arg("--").args(passed_on))
}

fn release(args: &gate::Args) -> Result<()> {
    // A commit that already has its tag is not to be compared with itself.
    let is_dirty = revision::has_uncommitted_changes()?;
    let against = args.revision(if is_dirty { "HEAD" } else { "HEAD^" })?;
    for_layers(&["test"], &[], &[])?;
    run(cargo().args(["package", "--workspace", "--locked", "--allow-dirty", "--quiet"]))?;
    release::check_promise(&against)?;
    gate::whole(args, &against, false)?;
    println!(
        "\n{}",
        if is_dirty { "All passed, but with changes that are not committed." } else { "Ready to release." }
    );
    Ok(())
}
