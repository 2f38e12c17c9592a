//! The promise of a release: a program that follows the last release's manual keeps working, unless the changelog
//! gives the step to upgrade it.

mod api;
mod command_line;
mod manual;
mod signatures;

use anyhow::{Result, ensure};

use crate::commands::{build_popfit, root};
use crate::revision;
use manual::Words;

pub(crate) fn check_promise(released: &str) -> Result<()> {
    let checkout = revision::check_out(released)?;
    let (manual, upgrades) = (Words::of_manual(&checkout)?, Words::of_upgrade_steps(&checkout, root())?);
    let mut changes = api::changes(&checkout, root())?;
    changes.extend(command_line::changes(&revision::build(&checkout)?, &build_popfit()?)?);

    let documented: Vec<_> = changes.iter().filter(|change| manual.shows(change)).collect();
    let unexplained: Vec<_> = documented.iter().filter(|change| !upgrades.mentions(change)).collect();
    println!(
        "Of {} names that changed or went, the manual of {released} shows {}.",
        changes.len(),
        documented.len()
    );
    ensure!(
        unexplained.is_empty(),
        "keep these, or give the step to upgrade in CHANGELOG.md: {unexplained:#?}"
    );
    Ok(())
}
