//! `popfit plan`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cli::model_args::{ModelArgs, Purpose};
use crate::{Error, Explanation, TradeOff};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Also write a web page that shows where every buffer lies and why, and what smaller budgets would cost
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Print the program instead: each step's kernel, with the offsets and strides of its operands
    #[arg(long, conflicts_with_all = ["html", "json"])]
    program: bool,
    /// Plan a language model as `generate` runs it, with room for this many tokens [default for a folder: 2048, or the model's if that is less]
    #[arg(long, value_name = "N", conflicts_with = "program")]
    context: Option<usize>,
}

pub(crate) fn plan(args: &Args) -> Result<String> {
    if let Some(model) = args.model.language_model(args.context)? {
        ensure!(!args.program, "--program takes a model's file; compile the folder, and give that");
        crate::check_destinations(&Vec::from_iter(args.html.as_deref()), &model.model().files())?;
        return report(
            args,
            &model.explain(&args.model.planning.options(), args.context)?,
            || Ok(Vec::new()),
        );
    }
    let job = args.model.open(Purpose::Describe, &[])?;
    args.model.check_destinations(&job, &args.html, &[])?;
    if args.program {
        let mcu = args
            .model
            .target
            .is_mcu()
            .then(|| job.model.explain(&job.options))
            .transpose()?
            .and_then(|plan| plan.mcu);
        return Ok(match mcu {
            Some(program) => program.to_string(),
            None => job.model.program(&job.options)?.to_string(),
        });
    }
    let plan = job.model.explain(&job.options).or_else(|error| {
        args.html
            .as_ref()
            .zip(error.to_html(&args.model.title()))
            .map(|(path, page)| write_page(path, &page))
            .transpose()?;
        Err(error)
    })?;
    report(args, &plan, || {
        if args.model.target.is_host() { job.model.trade_offs(&job.options) } else { Ok(Vec::new()) }
    })
}

fn report(
    args: &Args,
    plan: &Explanation,
    trade_offs: impl FnOnce() -> Result<Vec<TradeOff>, Error>,
) -> Result<String> {
    args.model.report_passes(plan);
    if let Some(path) = &args.html {
        write_page(path, &plan.to_html(&args.model.title(), &trade_offs()?))?;
    }
    Ok(if args.model.json { plan.to_json().to_string() } else { plan.to_string() })
}

fn write_page(path: &Path, page: &str) -> Result<(), Error> {
    crate::write_atomically(path, |file| file.write_all(page.as_bytes()))
}
