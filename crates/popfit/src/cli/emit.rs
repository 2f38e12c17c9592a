//! `popfit emit`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::model_args::{ModelArgs, Purpose};
use crate::text::format_size;

#[derive(clap::Args)]
#[command(mut_arg("model", |arg| arg.help("The TensorFlow Lite or ONNX file")))]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The folder to write the crate into: a new one, an empty one, or one that this wrote before
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What the crate, its header and its C functions are called [default: the folder's name]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
}

pub(crate) fn emit(args: &Args) -> Result<String> {
    ensure!(args.model.target.is_mcu() || !args.model.target.is_given(), "emit is only for --target mcu");
    let (job, folder) = (args.model.open(Purpose::Describe, &[])?, std::path::absolute(&args.out)?);
    let name =
        args.name.clone().unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());
    let plan = job.model.emit(&args.out, &name, &job.options)?;
    args.model.report_passes(&plan);
    let [arena, weights] = [plan.arena_bytes, plan.weight_bytes].map(format_size);
    Ok(match args.model.json {
        true => plan.to_json().to_string(),
        false => format!("wrote {}: an arena of {arena}, and {weights} of weights", args.out.display()),
    })
}
