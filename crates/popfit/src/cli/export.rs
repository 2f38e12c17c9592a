//! `popfit export`

use std::path::PathBuf;

use crate::text::format_size;
use anyhow::Result;
use serde_json::json;

use crate::cli::model_args::{ModelArgs, Purpose};
use crate::cli::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The file to write
    #[arg(long, value_name = "FILE.onnx")]
    pub(crate) out: PathBuf,
    /// Put the weights in FILE.onnx.data, as is always done over 2 GB
    #[arg(long)]
    external_data: bool,
}

pub(crate) fn export(args: &Args) -> Result<String> {
    let job = args.model.open(Purpose::Describe, &[])?;
    args.model.check_destinations(&job, [&args.out], &[])?;
    let _spinner = output::spinner("exporting");
    let export = job.model.export(&job.options)?;
    let data_path = job.model.save_export(&export, &args.out, args.external_data)?;
    for input in job.model.inputs().iter().filter(|input| !export.has_input(&input.name)) {
        output::note(format_args!("note: input {:?} decides a shape, so its value was built in", input.name));
    }
    let (nodes, opset, weight_bytes) = (export.nodes(), export.opset(), export.weight_bytes());
    if args.model.json {
        let data = data_path.as_ref().map(|path| path.to_string_lossy());
        return Ok(
            json!({ "nodes": nodes, "opset": opset, "weight_bytes": weight_bytes, "data_file": data })
                .to_string(),
        );
    }
    let place = data_path.map_or(String::new(), |path| format!(" in {}", path.display()));
    Ok(format!(
        "{}: {nodes} nodes of opset {opset}, {} of weights{place}",
        args.out.display(),
        format_size(weight_bytes)
    ))
}
