//! `popfit plan`

use std::fmt::Write;

use anyhow::Result;
use popfit::{BufferInfo, Explanation, TensorInfo};
use serde_json::json;

use crate::job::ModelArgs;
use crate::output::{plain, size};

/// The most buffers that the text lists.
const LISTED: usize = 12;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) fn plan(args: &Args) -> Result<String> {
    let job = args.model.open(args.model.read_values()?)?;
    let plan = job.model.explain(&job.options)?;
    args.model.report_passes(|| plan.clone());
    let mut live: Vec<_> =
        plan.buffers.iter().filter(|buffer| buffer.moments.contains(&plan.peak_moment)).collect();
    live.sort_by_key(|buffer| std::cmp::Reverse(buffer.bytes.len()));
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
    writeln!(
        text,
        "\nThe peak is {} {}:",
        size(plan.peak_live_bytes),
        describe_moment(plan, plan.peak_moment)
    )?;
    for buffer in live.iter().take(LISTED) {
        let holds = content(buffer, plan.peak_moment).map_or("the step's scratch".into(), |tensor| {
            let others =
                if tensor.ty.byte_len() < buffer.bytes.len() { ", and the rest of its buffer" } else { "" };
            format!("{}: {}{others}", plain(&tensor.name), tensor.ty)
        });
        writeln!(text, "{:>20}  {holds}", size(buffer.bytes.len()))?;
    }
    if let Some(rest) = live.get(LISTED..).filter(|rest| !rest.is_empty()) {
        writeln!(
            text,
            "{:>20}  {} more",
            size(rest.iter().map(|buffer| buffer.bytes.len()).sum()),
            rest.len()
        )?;
    }
    Ok(text)
}

fn as_json(plan: &Explanation, live: &[&BufferInfo]) -> String {
    let live = live.iter().map(|buffer| {
        let tensor = content(buffer, plan.peak_moment);
        json!({ "name": tensor.map(|tensor| &tensor.name), "type": tensor.map(|tensor| tensor.ty.to_string()), "bytes": buffer.bytes.len() })
    });
    let report = json!({
        "arena_bytes": plan.arena_bytes,
        "weight_bytes": plan.weight_bytes,
        "peak_live_bytes": plan.peak_live_bytes,
        "peak_node": plan.peak_moment.checked_sub(1).and_then(|step| Some(&plan.steps.get(step)?.node)),
        "live_at_peak": live.collect::<Vec<_>>(),
        "steps": plan.steps.len(),
    });
    report.to_string()
}
