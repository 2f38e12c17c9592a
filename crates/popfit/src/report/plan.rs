//! An explanation as text, as JSON and as a web page.

use std::fmt::{self, Formatter};

use serde_json::{Map, Value, json};
use transforms::{Rewrite, RewriteKind, TradeOff};

use super::{ipu, mcu, memory, page};
use crate::text::{escape_name, format_size};
use crate::{BufferInfo, Explanation, TensorInfo};

/// The most buffers or rewrites that the text lists.
const LISTED: usize = 12;

/// The text that `popfit plan` prints.
impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.ipu {
            Some(program) => ipu::write_plan(f, program),
            None => write_text(f, self),
        }
    }
}

impl Explanation {
    /// The object that `popfit plan --json` prints.
    pub fn to_json(&self) -> Value {
        if self.ipu.is_none() {
            let mut report = host_json(self);
            match &self.mcu {
                Some(program) => mcu::add_json(&mut report, program),
                None => memory::add_json(&mut report, self),
            }
            return report;
        }
        let mut figures = self.simulated_figures();
        figures.insert("rewrites".into(), self.fit_report.rewrites.iter().map(rewrite_json).collect());
        figures.into()
    }

    /// One web page that needs nothing else. It shows every buffer, and any [trade-offs](crate::Model::trade_offs).
    pub fn to_html(&self, title: &str, trade_offs: &[TradeOff]) -> String {
        self.page(title, trade_offs, "")
    }

    /// The same, with this HTML at its top.
    pub(super) fn page(&self, title: &str, trade_offs: &[TradeOff], preface: &str) -> String {
        match &self.ipu {
            Some(program) => ipu::page::render(title, program, preface),
            None => page::render(title, self, trade_offs, preface),
        }
    }

    /// For an IPU, the memory of its tiles and its estimated cycles, by their JSON keys. Empty for the host.
    pub fn simulated_figures(&self) -> Map<String, Value> {
        self.ipu.as_deref().map(ipu::figures).unwrap_or_default()
    }

    /// For an IPU, one line that names the simulated machine and the estimated time of a run.
    pub fn simulated_summary(&self) -> Option<String> {
        self.ipu.as_deref().map(ipu::summary)
    }
}

/// The largest first.
fn live_at_peak(plan: &Explanation) -> Vec<&BufferInfo> {
    let mut live: Vec<_> =
        plan.buffers.iter().filter(|buffer| buffer.live_range.contains(&plan.peak_point)).collect();
    live.sort_by_key(|buffer| std::cmp::Reverse(buffer.live_bytes_at(plan.peak_point)));
    live
}

fn describe_point(plan: &Explanation, point: usize) -> String {
    match point.checked_sub(1).map(|step| plan.steps.get(step)) {
        None => "before the first step".into(),
        Some(None) => "after the last step".into(),
        Some(Some(step)) => format!("at step {point} of {}, {} {:?}", plan.steps.len(), step.op, step.node),
    }
}

/// What a buffer was last given, by this point. Nothing for scratch.
fn content(buffer: &BufferInfo, point: usize) -> Option<&TensorInfo> {
    buffer.tensors.iter().rfind(|tensor| tensor.made <= point)
}

/// Why a buffer's content lies where it does. The buffer's reason speaks only of its first tensor.
fn origin(buffer: &BufferInfo, point: usize) -> Option<String> {
    let first = buffer.tensors.first()?;
    if content(buffer, point)? == first {
        buffer.reason.as_ref().map(|reason| format!("not shared: {reason}"))
    } else {
        Some(format!("shares the buffer of {}", first.name))
    }
}

fn write_text(text: &mut Formatter<'_>, plan: &Explanation) -> fmt::Result {
    let live = live_at_peak(plan);
    let totals = [
        ("arena", plan.arena_bytes),
        ("weights", plan.weight_bytes),
        ("total", plan.arena_bytes.saturating_add(plan.weight_bytes)),
    ];
    if let Some(program) = &plan.mcu {
        mcu::write_totals(text, program)?;
    } else {
        for (title, bytes) in totals.into_iter().take(if plan.streamed_weight_bytes() > 0 { 2 } else { 3 }) {
            writeln!(text, "{title:<8}{:>12}  ({bytes} bytes)", format_size(bytes))?;
        }
    }
    if let Some(machine) = &plan.machine {
        writeln!(text, "planned for --threads {} --simd {}", machine.threads(), machine.level())?;
    }
    writeln!(
        text,
        "\nThe peak is {} {}:",
        format_size(plan.peak_live_bytes),
        describe_point(plan, plan.peak_point)
    )?;
    let name = |buffer| content(buffer, plan.peak_point).map(|tensor| &tensor.name);
    let size = |buffers: &[&BufferInfo]| {
        format_size(buffers.iter().map(|own| own.live_bytes_at(plan.peak_point)).sum())
    };
    let mut listed = 0;
    for pieces in live.chunk_by(|a, b| name(a).is_some() && name(a) == name(b)).take(LISTED) {
        let buffer = pieces[0];
        let holds = content(buffer, plan.peak_point).map_or("the step's scratch".into(), |tensor| {
            let others = match tensor.ty.byte_len() {
                _ if pieces.len() > 1 => &format!(", {} pieces of it", pieces.len()),
                bytes if bytes < buffer.live_bytes_at(plan.peak_point) => ", and the rest of its buffer",
                bytes if bytes > buffer.bytes.len() => ", a piece of it",
                _ => "",
            };
            format!("{}: {}{others}", escape_name(&tensor.name), tensor.ty)
        });
        writeln!(text, "{:>20}  {holds}", size(pieces))?;
        if let Some(origin) = origin(buffer, plan.peak_point) {
            writeln!(text, "{:>22}  {}", "", escape_name(&origin))?;
        }
        listed += pieces.len();
    }
    if listed < live.len() {
        writeln!(text, "{:>20}  {} more", size(&live[listed..]), live.len() - listed)?;
    }
    write_rewrites(text, plan)?;
    if plan.mcu.is_none() { memory::write_text(text, plan) } else { Ok(()) }
}

fn write_rewrites(text: &mut Formatter<'_>, plan: &Explanation) -> fmt::Result {
    let fit_report = &plan.fit_report;
    if !fit_report.rewrites.is_empty() {
        let (whole, percent) = (format_size(fit_report.whole_bytes), 100.0 * fit_report.extra_time());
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
    Ok(())
}

fn rewrite_json(one: &Rewrite) -> Value {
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

fn host_json(plan: &Explanation) -> Value {
    let live = live_at_peak(plan).into_iter().map(|buffer| {
        let tensor = content(buffer, plan.peak_point);
        json!({
            "name": tensor.map(|tensor| &tensor.name),
            "dtype": tensor.map(|tensor| tensor.ty.dtype.to_string()),
            "shape": tensor.map(|tensor| &tensor.ty.shape[..]),
            "bytes": buffer.live_bytes_at(plan.peak_point),
            "note": origin(buffer, plan.peak_point),
        })
    });
    json!({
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
        "rewrites": plan.fit_report.rewrites.iter().map(rewrite_json).collect::<Vec<_>>(),
    })
}
