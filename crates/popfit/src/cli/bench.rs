//! `popfit bench`

use std::time::Instant;

use crate::text::format_size;
use crate::{Profile, median};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::model_args::{Job, ModelArgs, Purpose};
use crate::cli::output;

/// Runs that are not timed, since they meet cold caches and untouched pages.
const WARM_UP: u64 = 2;
/// The times of so many runs fit in the heap that every limit allows for.
const RUNS_WITHOUT_RESERVE: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// How many runs to time, each from copying the inputs in to the outputs being ready
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Also show each step's time, speed and share
    #[arg(long)]
    profile: bool,
    /// On Linux, drop a saved program or streamed weights from the system's cache before each run, so that the disk is timed too
    #[arg(long)]
    cold: bool,
}

pub(crate) fn bench(args: &Args) -> Result<String> {
    let mut job = args.model.open(Purpose::Run, &[])?;
    job.complete_inputs()?;
    let (start, Job { model, options, inputs, opening }) = (Instant::now(), job);
    // Each run's time, and a copy to sort.
    let compiled = model.into_compiled(&options.reserve(
        (args.runs as usize).saturating_sub(RUNS_WITHOUT_RESERVE).saturating_mul(2 * size_of::<f64>()),
    ))?;
    ensure!(
        !args.cold || compiled.file().is_some(),
        "--cold needs a saved program, or a --max-memory that streams weights"
    );
    let mut instance = compiled.instance()?;
    let compile_seconds = (opening + start.elapsed()).as_secs_f64();
    args.model.report_passes(compiled.summary());
    let (explanation, mut times) = (compiled.summary(), Vec::new());
    let mut profile = args.profile.then(|| Profile::new(compiled.explain()));
    let total = WARM_UP + u64::from(args.runs);
    for run in output::progress(total)?.wrap_iter(0..total) {
        compiled.file().into_iter().filter(|_| args.cold).for_each(|file| file.drop_from_cache());
        let start = Instant::now();
        inputs.set(&mut instance, run == 0)?;
        match profile.as_mut().filter(|profile| profile.is_timed() && run >= WARM_UP) {
            Some(profile) => profile.add(&instance.profile()?),
            None => instance.run()?,
        }
        times.extend((run >= WARM_UP).then(|| start.elapsed().as_secs_f64()));
    }
    args.model.mention_random_values(&inputs);

    let (median, fastest) =
        (median(&times).unwrap_or_default(), times.into_iter().fold(f64::INFINITY, f64::min));
    if args.model.json {
        let mut report = json!({
            "median_seconds": median,
            "min_seconds": fastest,
            "compile_seconds": compile_seconds,
            "arena_bytes": compiled.arena_bytes(),
            "weight_bytes": compiled.weight_bytes(),
            "peak_resident_bytes": output::peak_resident_bytes(),
            "runs": args.runs,
        });
        profile.iter().for_each(|profile| report["profile"] = profile.to_json());
        return Ok(output::with_simulated_figures(report, explanation).to_string());
    }
    let table = profile.as_ref().map(Profile::to_string).unwrap_or_default();
    let ([median, fastest, compiling], runs) =
        ([median, fastest, compile_seconds].map(|seconds| seconds * 1e3), args.runs);
    let [arena, weights] = [compiled.arena_bytes(), compiled.weight_bytes()].map(format_size);
    let peak = output::peak_resident_bytes()
        .map_or(String::new(), |bytes| format!(", at most {} resident", format_size(bytes)));
    Ok(match explanation.simulated_summary() {
        Some(summary) => {
            format!("{table}{summary}\nthe simulator took a median of {median:.3} ms over {runs} runs")
        }
        None => format!(
            "{table}median {median:.3} ms over {runs} runs (fastest {fastest:.3} ms)\n\
             load and compile {compiling:.1} ms, arena {arena}, weights {weights}{peak}"
        ),
    })
}
