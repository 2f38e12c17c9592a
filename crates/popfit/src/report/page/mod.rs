//! A plan as one web page that needs nothing else. The scripts beside this file draw it.

use serde_json::{Value, json};
use transforms::{LiveSegment, TradeOff};

use crate::Explanation;
use crate::text::escape_report;

const SCRIPT: &str = concat!(
    include_str!("plan.js"),
    include_str!("chart.js"),
    include_str!("page.js"),
    include_str!("trade_offs.js"),
    include_str!("memory.js")
);

pub(super) fn render(title: &str, plan: &Explanation, trade_offs: &[TradeOff], preface: &str) -> String {
    framed(
        "Memory plan",
        "",
        &[preface, include_str!("page.html")].concat(),
        &data(title, plan, trade_offs),
        SCRIPT,
    )
}

/// A whole page. `style` is added to the common one.
pub(super) fn framed(heading: &str, style: &str, body: &str, data: &Value, script: &str) -> String {
    let style = [include_str!("page.css"), style].concat();
    // JSON has `<` only in strings, and without one no name can end the element that holds the data.
    let data = escape_report(&data.to_string()).replace('<', "\\u003c");
    format!(
        include_str!("frame.html"),
        heading = heading,
        style = style,
        body = body,
        data = data,
        script = [include_str!("data.js"), script].concat()
    )
}

fn data(title: &str, plan: &Explanation, trade_offs: &[TradeOff]) -> Value {
    let steps = plan.steps.iter().map(|step| json!({ "op": step.op, "node": step.node }));
    let buffers = plan.buffers.iter().map(|buffer| {
        let tensors = buffer.tensors.iter();
        let tensors = tensors
            .map(|tensor| json!({ "name": tensor.name, "type": tensor.ty.to_string(), "made": tensor.made }));
        let held = buffer.segments.iter().filter(|held| !held.bytes.is_empty()).map(|LiveSegment { bytes, live_range, .. }| {
            json!({ "bytes": [bytes.start, bytes.end], "moments": [live_range.start, live_range.end] })
        });
        json!({
            "held": held.collect::<Vec<_>>(),
            "bytes": [buffer.bytes.start, buffer.bytes.end],
            "moments": [buffer.live_range.start, buffer.live_range.end],
            "tensors": tensors.collect::<Vec<_>>(),
            "reason": buffer.reason,
        })
    });
    let trade_offs =
        trade_offs.iter().map(|point| json!({ "bytes": point.bytes, "extraTime": point.extra_time }));
    json!({
        "title": title,
        "arenaBytes": plan.arena_bytes,
        "weightBytes": plan.weight_bytes,
        "memoryParts": plan.memory.parts(),
        "memoryLimit": plan.memory_limit,
        "weightsByKind": plan.weights_by_kind,
        "weightsByLayer": plan.weights_by_layer,
        "peakBytes": plan.peak_live_bytes,
        "peakMoment": plan.peak_point,
        "liveBytes": plan.live_bytes,
        "extraTime": plan.fit_report.extra_time(),
        "moves": plan.fit_report.rewrites.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "tradeOffs": trade_offs.collect::<Vec<_>>(),
        "steps": steps.collect::<Vec<_>>(),
        "buffers": buffers.collect::<Vec<_>>(),
    })
}
