//! `popfit compile`

use std::fmt::Write;
use std::path::PathBuf;

use crate::text::{escape_name, format_size};
use crate::{Options, SaveReport};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::model_args::{ModelArgs, Purpose};
use crate::cli::{output, parse};

#[derive(clap::Args)]
#[command(mut_arg("model", |arg| arg.help("The ONNX file, a language model's folder, or a saved program to write again for another --simd")))]
#[command(mut_arg("entry", |arg| arg.value_name("NAME:DIM=SIZE,...").help("An entry point with sizes of its own, as in decode:seq=1. Several share one copy of the weights")))]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The file to write
    #[arg(long, value_name = "FILE.popfit")]
    pub(crate) out: PathBuf,
    /// Compile a language model for `generate`, with room for this many tokens [default for a folder: 2048, or the model's if that is less]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
}

pub(crate) fn compile(args: &Args) -> Result<String> {
    let saved = match args.model.language_model(args.context)? {
        Some(model) => {
            let _spinner = output::spinner("compiling");
            model.save(&args.out, &args.model.planning.options(), args.context)?
        }
        None => any_model(args)?,
    };
    if let Some(limit) = saved.limit_for_text {
        output::note(format_args!(
            "note: the limit has no room for the tokeniser, so `generate` will take only --prompt-ids with --json; for text, compile with --max-memory {limit}"
        ));
    }
    saved.entries.iter().for_each(|(_, plan)| args.model.report_passes(plan));
    let arena_bytes = saved.entries.iter().map(|(_, plan)| plan.arena_bytes).max();
    if args.model.json {
        let entry = |(name, plan): &(String, crate::Explanation)| json!({ "name": name, "arena_bytes": plan.arena_bytes, "streamed_weight_bytes": plan.streamed_weight_bytes(), "total_bytes": plan.memory.total() });
        let entries: Vec<_> = saved.entries.iter().map(entry).collect();
        return Ok(
            json!({ "arena_bytes": arena_bytes, "weight_bytes": saved.weight_bytes, "entries": entries })
                .to_string(),
        );
    }
    let mut text =
        format!("wrote {}, with {} of weights\n", args.out.display(), format_size(saved.weight_bytes));
    for (name, plan) in &saved.entries {
        let [arena, streamed, total] =
            [plan.arena_bytes, plan.streamed_weight_bytes(), plan.memory.total()].map(format_size);
        write!(
            text,
            "{}: arena {arena}, {streamed} of weights streamed, at most about {total} in all",
            escape_name(name)
        )?;
        plan.machine
            .iter()
            .try_for_each(|own| writeln!(text, "; for --threads {} --simd {}", own.threads(), own.level()))?;
    }
    Ok(text)
}

fn any_model(args: &Args) -> Result<SaveReport> {
    let job = args.model.open(Purpose::Compile, &[])?;
    args.model.check_destinations(&job, [&args.out], &[])?;
    if args.model.entry.is_empty() {
        return Ok(job.model.save(&args.out, &job.options)?);
    }
    let entry = |text: &String| {
        let (name, dims) = text.split_once(':').unwrap_or((text, ""));
        ensure!(
            !name.is_empty() && !name.contains('='),
            "--entry {text:?} needs a name first, as in decode:seq=1"
        );
        let dims = if dims.is_empty() {
            Vec::new()
        } else {
            parse::dims(dims).map_err(|error| error.context(format!("--entry {text:?}")))?
        };
        Ok((
            name.to_owned(),
            dims.into_iter().fold(job.options.clone(), |options, (dim, sizes)| options.dim_range(dim, sizes)),
        ))
    };
    let entries: Vec<(String, Options)> = args.model.entry.iter().map(entry).collect::<Result<_>>()?;
    Ok(job
        .model
        .save_entries(&args.out, &Vec::from_iter(entries.iter().map(|(name, options)| (&**name, options))))?)
}
