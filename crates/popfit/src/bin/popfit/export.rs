//! `popfit export`

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result};
use popfit::whole_file;
use serde_json::json;

use crate::job::ModelArgs;
use crate::output;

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
    let job = args.model.open(args.model.read_values()?)?;
    args.model.check_destination(&job, Some(&args.out))?;
    let _spinner = output::spinner("exporting");
    let export = job.model.export(&job.options)?;

    let data_path =
        (args.external_data || !export.fits_one_file()).then(|| whole_file::external_data(&args.out));
    let data_path = data_path.transpose().with_context(|| output::cannot_write(&args.out))?;
    args.model.check_destination(&job, data_path.as_deref())?;
    output::write_file(&args.out, |model| {
        let Some(path) = &data_path else { return Ok(export.write(&mut BufWriter::new(model))?) };
        let location = path.file_name().and_then(|name| name.to_str()).context("its name is not Unicode")?;
        // Both files are complete before either takes its name.
        output::write_file(path, |data| {
            export.write_with_data(&mut BufWriter::new(&mut *model), location, &mut BufWriter::new(data))?;
            Ok(model.sync_all()?)
        })
    })?;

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
        output::size(weight_bytes)
    ))
}
