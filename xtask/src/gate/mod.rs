//! What a release may not make worse. Everything is measured through the command line, which stays the same from
//! one revision to the next.

mod figures;
mod problems;
mod times;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::commands::{build_popfit, cargo, run, target};
use crate::python::Python;
use crate::revision;
use workload::Workload;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The git revision to compare with [default: the last release, which is the latest tag v*, or else HEAD]
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    /// Where the Python environment and the models are made and kept
    #[arg(long, value_name = "DIR", default_value = "target/compare")]
    work: PathBuf,
}

impl Args {
    pub(crate) fn revision(&self) -> String {
        self.against.clone().or_else(revision::last_release).unwrap_or("HEAD".into())
    }
}

/// The exact figures that need no download. It uses the build that the tests do.
pub(crate) fn quick(bless: bool) -> Result<()> {
    run(cargo().args(["build", "--workspace", "--bins", "--tests", "--locked"]))?;
    let programs = target()?.join("debug");
    let workloads = Workload::generated(&programs, &target()?.join("gate"))?;
    figures::hold(figures::measure(&programs.join("popfit"), &workloads)?, false, bless)
}

/// Every exact figure, and the times beside another revision's.
pub(crate) fn whole(args: &Args, bless: bool) -> Result<()> {
    let popfit = build_popfit()?;
    let python = Python::prepare(&args.work, popfit.clone())?;
    let mut workloads = Workload::generated(&target()?.join("release"), &target()?.join("gate"))?;
    workloads.extend(Workload::cases(&python.zoo()?)?);
    let mut measured = figures::measure(&popfit, &workloads)?;
    measured.extend(figures::conformance(&python)?);
    let exact = figures::hold(measured, true, bless);

    // Both are reported, whichever fails.
    let old = revision::build(&args.revision())?;
    println!("\nTimes over those of {}", args.revision());
    let timed = times::hold(&popfit, &old, &workloads);
    let failures: Vec<_> =
        [exact, timed].into_iter().filter_map(|verdict| Some(verdict.err()?.to_string())).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
