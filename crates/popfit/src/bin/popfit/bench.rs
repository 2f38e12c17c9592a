//! `popfit bench`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Instant;

use anyhow::Result;
use popfit::StepInfo;
use serde_json::json;

use crate::ipu;
use crate::job::ModelArgs;
use crate::output::{self, plain, size};

/// Runs that are not timed, since they meet cold caches and untouched pages.
const WARM_UP: u64 = 2;
const SLOWEST_LISTED: usize = 8;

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
}

pub(crate) fn bench(args: &Args) -> Result<String> {
    let values = args.model.read_values()?;
    let start = Instant::now();
    let mut job = args.model.open(values)?;
    let compiled = job.model.compile(&job.options)?;
    let mut instance = compiled.instance()?;
    let compile_seconds = start.elapsed().as_secs_f64();
    args.model.report_passes(|| compiled.explain());
    job.complete_values()?;

    let popfit::Explanation { steps, ipu: program, .. } = compiled.explain();
    // What an IPU's steps take is estimated, not timed.
    let times_steps = args.profile && program.is_none();
    let steps = if times_steps { steps } else { Vec::new() };
    let (mut times, mut step_times) = (Vec::new(), vec![Vec::new(); steps.len()]);
    let total = WARM_UP + u64::from(args.runs);
    for run in output::progress(total)?.wrap_iter(0..total) {
        let start = Instant::now();
        job.fill(&mut instance, run == 0)?;
        let each = if times_steps { instance.profile()? } else { instance.run().map(|()| Vec::new())? };
        if run >= WARM_UP {
            times.push(start.elapsed().as_secs_f64());
            step_times.iter_mut().zip(each).for_each(|(times, time)| times.push(time.as_secs_f64()));
        }
    }
    job.mention_made_up(&args.model);

    let profile: Vec<_> = steps.iter().zip(step_times.iter_mut().map(|times| median(times))).collect();
    let (median, fastest) = (median(&mut times), times[0]);
    if args.model.json {
        let mut report = json!({
            "median_seconds": median,
            "min_seconds": fastest,
            "compile_seconds": compile_seconds,
            "arena_bytes": compiled.arena_bytes(),
            "weight_bytes": compiled.weight_bytes(),
            "runs": args.runs,
        });
        if args.profile {
            report["profile"] = program.as_deref().map_or_else(|| profile_json(&profile), ipu::profile_json);
        }
        return Ok(ipu::with_figures(report, program.as_deref()).to_string());
    }
    if let Some(program) = &program {
        let table = if args.profile { ipu::profile_table(program)? } else { String::new() };
        let timing = format!("the simulator took a median of {:.3} ms over {} runs", median * 1e3, args.runs);
        return Ok(format!("{table}{}\n{timing}", ipu::footer(program)));
    }
    let mut text = if args.profile { profile_table(&profile)? } else { String::new() };
    writeln!(
        text,
        "median {:.3} ms over {} runs (fastest {:.3} ms)",
        median * 1e3,
        args.runs,
        fastest * 1e3
    )?;
    let (arena, weights) = (size(compiled.arena_bytes()), size(compiled.weight_bytes()));
    writeln!(text, "load and compile {:.1} ms, arena {arena}, weights {weights}", compile_seconds * 1e3)?;
    Ok(text)
}

/// Sorts the times, of which there must be some.
pub(crate) fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
}

pub(crate) fn profile_json(profile: &[(&StepInfo, f64)]) -> serde_json::Value {
    let row = |&(step, seconds): &(&StepInfo, f64)| json!({ "node": step.node, "op": step.op, "kernel": step.method, "flops": step.flops, "seconds": seconds });
    profile.iter().map(row).collect()
}

pub(crate) fn profile_table(profile: &[(&StepInfo, f64)]) -> Result<String> {
    let total: f64 = profile.iter().map(|(_, seconds)| seconds).sum();
    let mut text = format!(
        "{:>5} {:>9} {:>6} {:>8}  {:<24} {:<20} {:<22} node\n",
        "step", "ms", "share", "GFLOP/s", "op", "kernel", "result"
    );
    for (number, &(StepInfo { node, op, result, method, flops, .. }, seconds)) in (1..).zip(profile) {
        let (ms, share, speed) =
            (seconds * 1e3, 100.0 * seconds / total, *flops as f64 / seconds.max(1e-9) / 1e9);
        writeln!(
            text,
            "{number:>5} {ms:>9.3} {share:>5.1}% {speed:>8.1}  {op:<24} {method:<20} {result:<22} {}",
            plain(node)
        )?;
    }
    // A node that was split has many steps, none of which shows what it takes.
    let mut nodes = BTreeMap::<_, (f64, usize)>::new();
    for (step, seconds) in profile {
        let (time, steps) = nodes.entry(&step.node).or_default();
        (*time, *steps) = (*time + seconds, *steps + 1);
    }
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    writeln!(text, "\n{:>5} {:>9} {:>6}  the slowest nodes", "steps", "ms", "share")?;
    for (node, (seconds, steps)) in nodes.into_iter().take(SLOWEST_LISTED) {
        writeln!(
            text,
            "{steps:>5} {:>9.3} {:>5.1}%  {}",
            seconds * 1e3,
            100.0 * seconds / total,
            plain(node)
        )?;
    }
    Ok(text + "\n")
}
