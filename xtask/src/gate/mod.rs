//! What a release may not make worse. Everything is measured through the command line, which stays the same from
//! one revision to the next.

mod conformance;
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
    /// What to compare with. A release is looked for in the history of `tip`.
    pub(crate) fn revision(&self, tip: &str) -> Result<String> {
        match &self.against {
            Some(revision) => Ok(revision.clone()),
            None => Ok(revision::last_release(tip)?.unwrap_or("HEAD".into())),
        }
    }
}

/// The exact figures that need no download. It uses the build that the tests do.
pub(crate) fn quick(bless: bool) -> Result<()> {
    run(cargo().args([
        "build",
        "--workspace",
        "--exclude",
        "popfit-python",
        "--bins",
        "--tests",
        "--locked",
    ]))?;
    let programs = target()?.join("debug");
    let workloads = Workload::generated(&programs, &target()?.join("gate"))?;
    figures::hold(figures::measure(&programs.join("popfit"), &workloads)?, false, bless)
}

/// The real models' values, every exact figure, and the times beside another revision's.
pub(crate) fn whole(args: &Args, against: &str, bless: bool) -> Result<()> {
    let checkout = revision::check_out(against)?;
    let popfit = build_popfit()?;
    let python = Python::prepare(&args.work, popfit.clone())?;
    let mut workloads = Workload::generated(&target()?.join("release"), &target()?.join("gate"))?;
    let zoo = python.zoo()?;
    for flags in ["--flags=", "--flags=--budget min"] {
        run(python.script("check").arg(&zoo).arg(flags))?;
    }
    workloads.extend(Workload::cases(&zoo)?);
    let exact = figures::hold(figures::measure(&popfit, &workloads)?, true, bless);
    let operators = conformance::hold(&python, bless);

    // All are reported, whichever fails.
    let (old, known) = (revision::build(&checkout)?, figures::workloads_of(&checkout)?);
    workloads.retain(|workload| known.contains(&workload.name));
    println!(
        "\nTimes over those of {against}, for the {} workloads that its baseline has too",
        workloads.len()
    );
    let timed = times::hold(&popfit, &old, &workloads);
    let failures: Vec<_> = [exact, operators, timed]
        .into_iter()
        .filter_map(|verdict| Some(verdict.err()?.to_string()))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
