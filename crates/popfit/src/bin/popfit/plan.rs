//! `popfit plan`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::model_args::{ModelArgs, Purpose};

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
}

pub(crate) fn plan(args: &Args) -> Result<String> {
    let job = args.model.open(Purpose::Describe, &[])?;
    args.model.check_destinations(&job, &args.html, &[])?;
    if args.program {
        return Ok(job.model.program(&job.options)?.to_string());
    }
    let plan = job.model.explain(&job.options)?;
    args.model.report_passes(&plan);
    if let Some(path) = &args.html {
        let trade_offs = if plan.ipu.is_none() { job.model.trade_offs(&job.options)? } else { Vec::new() };
        let page = plan.to_html(&args.model.title(), &trade_offs);
        popfit::write_atomically(path, |file| file.write_all(page.as_bytes()))?;
    }
    Ok(if args.model.json { plan.to_json().to_string() } else { plan.to_string() })
}
