//! `popfit plan`

use std::fmt::Write;
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::Result;
use popfit::{BufferInfo, Explanation, Rewrite, RewriteKind, TensorInfo};
use serde_json::json;

use crate::job::ModelArgs;
use crate::output::{self, plain, size};
use crate::{ipu, page};

/// The most buffers or rewrites that the text lists.
const LISTED: usize = 12;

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
    let job = args.model.open(args.model.read_values()?)?;
    args.model.check_destination(&job, args.html.as_deref())?;
    if args.program {
        return Ok(job.model.program(&job.options)?.to_string());
    }
    let plan = job.model.explain(&job.options)?;
    args.model.report_passes(|| plan.clone());
    if let Some(program) = &plan.ipu {
        if let Some(path) = &args.html {
            let page = ipu::render(&args.model.title(), program);
            output::write_file(path, |file| Ok(file.write_all(page.as_bytes())?))?;
        }
        return if args.model.json {
            let rewrites: Vec<_> = plan.fit_report.rewrites.iter().map(move_as_json).collect();
            Ok(ipu::with_figures(json!({ "rewrites": rewrites }), Some(program)).to_string())
        } else {
            ipu::plan_text(program)
        };
    }
    if let Some(path) = &args.html {
        let page = page::render(&args.model.title(), &plan, &job.model.trade_offs(&job.options)?);
        output::write_file(path, |file| Ok(file.write_all(page.as_bytes())?))?;
    }
    let mut live: Vec<_> =
        plan.buffers.iter().filter(|buffer| buffer.live_range.contains(&plan.peak_point)).collect();
    live.sort_by_key(|buffer| std::cmp::Reverse(buffer.live_bytes_at(plan.peak_point)));
    if args.model.json { Ok(as_json(&plan, &live)) } else { as_text(&plan, &live) }
}

fn describe_moment(plan: &Explanation, moment: usize) -> String {
    match moment.checked_sub(1).map(|step| plan.steps.get(step)) {
        None => "before the first step".into(),
        Some(None) => "after the last step".into(),
        Some(Some(step)) => format!("at step {moment} of {}, {} {:?}", plan.steps.len(), step.op, step.node),
    }
}

/// What a buffer was last given, by this moment. Nothing for scratch.
fn content(buffer: &BufferInfo, moment: usize) -> Option<&TensorInfo> {
    buffer.tensors.iter().rfind(|tensor| tensor.made <= moment)
}

/// Why a buffer's content lies where it does. The buffer's reason speaks only of its first tensor.
fn origin(buffer: &BufferInfo, moment: usize) -> Option<String> {
    let first = buffer.tensors.first()?;
    if content(buffer, moment)? == first {
        buffer.reason.as_ref().map(|reason| format!("not shared: {reason}"))
    } else {
        Some(format!("shares the buffer of {}", first.name))
    }
}

fn as_text(plan: &Explanation, live: &[&BufferInfo]) -> Result<String> {
    let mut text = String::new();
    let totals = [
        ("arena", plan.arena_bytes),
        ("weights", plan.weight_bytes),
        ("total", plan.arena_bytes + plan.weight_bytes),
    ];
    for (title, bytes) in totals {
        writeln!(text, "{title:<8}{:>12}  ({bytes} bytes)", size(bytes))?;
    }
    if let Some(machine) = &plan.machine {
        writeln!(text, "planned for --threads {} --simd {}", machine.threads(), machine.level())?;
    }
    writeln!(
        text,
        "\nThe peak is {} {}:",
        size(plan.peak_live_bytes),
        describe_moment(plan, plan.peak_point)
    )?;
    for buffer in live.iter().take(LISTED) {
        let holds = content(buffer, plan.peak_point).map_or("the step's scratch".into(), |tensor| {
            let others = if tensor.ty.byte_len() < buffer.live_bytes_at(plan.peak_point) {
                ", and the rest of its buffer"
            } else {
                ""
            };
            format!("{}: {}{others}", plain(&tensor.name), tensor.ty)
        });
        writeln!(text, "{:>20}  {holds}", size(buffer.live_bytes_at(plan.peak_point)))?;
        if let Some(origin) = origin(buffer, plan.peak_point) {
            writeln!(text, "{:>22}  {}", "", plain(&origin))?;
        }
    }
    if let Some(rest) = live.get(LISTED..).filter(|rest| !rest.is_empty()) {
        writeln!(
            text,
            "{:>20}  {} more",
            size(rest.iter().map(|buffer| buffer.live_bytes_at(plan.peak_point)).sum()),
            rest.len()
        )?;
    }
    Ok(text + &rewrites(plan)?)
}

fn rewrites(plan: &Explanation) -> Result<String> {
    let (fit_report, mut text) = (&plan.fit_report, String::new());
    if !fit_report.rewrites.is_empty() {
        let (whole, percent) = (size(fit_report.whole_bytes), 100.0 * fit_report.extra_time());
        writeln!(
            text,
            "\nWith every op whole the arena would be {whole}. For about {percent:.1}% more time (estimated):"
        )?;
    }
    for one in fit_report.rewrites.iter().take(LISTED) {
        writeln!(text, "    {one}")?;
    }
    if fit_report.rewrites.len() > LISTED {
        writeln!(text, "    and {} more, which --json lists", fit_report.rewrites.len() - LISTED)?;
    }
    Ok(text)
}

fn move_as_json(one: &Rewrite) -> serde_json::Value {
    let mut entry = match &one.kind {
        RewriteKind::Split { tiles, axis, .. } => json!({ "kind": "split", "pieces": tiles, "axis": axis }),
        RewriteKind::Serialised { tiles, .. } => json!({ "kind": "serialize", "pieces": tiles }),
        RewriteKind::Batched { parts, .. } => json!({ "kind": "batch", "pieces": parts }),
        RewriteKind::Recomputed { tensor, .. } => json!({ "kind": "recompute", "tensor": tensor }),
        other => json!({ "kind": other.to_string() }),
    };
    (entry["nodes"], entry["estimated_extra_time_ratio"]) = (json!(one.nodes), json!(one.extra_time));
    entry
}

fn as_json(plan: &Explanation, live: &[&BufferInfo]) -> String {
    let live = live.iter().map(|buffer| {
        let tensor = content(buffer, plan.peak_point);
        json!({
            "name": tensor.map(|tensor| &tensor.name),
            "dtype": tensor.map(|tensor| tensor.ty.dtype.to_string()),
            "shape": tensor.map(|tensor| &tensor.ty.shape[..]),
            "bytes": buffer.live_bytes_at(plan.peak_point),
            "note": origin(buffer, plan.peak_point),
        })
    });
    let report = json!({
        "arena_bytes": plan.arena_bytes,
        "weight_bytes": plan.weight_bytes,
        "peak_live_bytes": plan.peak_live_bytes,
        "peak_node": plan.peak_point.checked_sub(1).and_then(|step| Some(&plan.steps.get(step)?.node)),
        "live_at_peak": live.collect::<Vec<_>>(),
        "threads": plan.machine.as_ref().map(|machine| machine.threads()),
        "simd": plan.machine.as_ref().map(|machine| machine.level().to_string()),
        "steps": plan.steps.len(),
        "whole_arena_bytes": plan.fit_report.whole_bytes,
        "estimated_extra_time_ratio": plan.fit_report.extra_time(),
        "rewrites": plan.fit_report.rewrites.iter().map(move_as_json).collect::<Vec<_>>(),
    });
    report.to_string()
}
