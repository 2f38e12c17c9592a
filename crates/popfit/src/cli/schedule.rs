//! `popfit schedule`

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use topocons::{Lifetime, Options, Problem, Schedule};

use crate::cli::output::{self, against_bound};
use crate::cli::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// {"ops": N, "edges": [[BEFORE, AFTER], ...], "buffers": [{"bytes": B, "ops": [OP, ...]}, ...]}
    #[arg(value_name = "FILE.json")]
    file: PathBuf,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

/// No key is optional, so that a misspelt one cannot pass for an absent one.
#[derive(Deserialize)]
#[serde(expecting = r#"an object with "ops", "edges" and "buffers""#)]
struct Graph {
    #[serde(alias = "Ops", alias = "OPS")]
    ops: Whole,
    #[serde(alias = "Edges", alias = "EDGES")]
    edges: Vec<Vec<Whole>>,
    #[serde(alias = "Buffers", alias = "BUFFERS")]
    buffers: Vec<Buffer>,
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object with "bytes" and "ops""#)]
struct Buffer {
    #[serde(alias = "Bytes", alias = "BYTES")]
    bytes: Whole,
    #[serde(alias = "Ops", alias = "OPS")]
    ops: Vec<Whole>,
}

/// A count, which may be written `1024.0` or `1e3`, since JSON has one type for all numbers.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Whole(u64);

impl TryFrom<Value> for Whole {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let is_exact = |float: &f64| float.fract() == 0.0 && (0.0..2f64.powi(53)).contains(float);
        let whole = value.as_u64().or_else(|| value.as_f64().filter(is_exact).map(|float| float as u64));
        let found = || match &value {
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "an object".into(),
            Value::String(text) => format!("the text {text:?}"),
            other => other.to_string(),
        };
        whole.map(Self).ok_or_else(|| format!("expected a whole number, 0 or more, but found {}", found()))
    }
}

impl Whole {
    fn index(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

pub(crate) fn schedule(args: &Args) -> Result<String> {
    let text = text::read(&args.file)?;
    let _spinner = output::spinner("scheduling");
    let Schedule { order, peak_bytes, lower_bound, proven_best, .. } = parse(&text)
        .and_then(|problem| Ok(problem.solve(&Options::default())?))
        .with_context(|| args.file.display().to_string())?;
    if args.json {
        let report = json!({
            "order": order,
            "peak_bytes": peak_bytes,
            "lower_bound": lower_bound,
            "proven_best": proven_best,
        });
        return Ok(report.to_string());
    }
    let order: Vec<_> = order.iter().map(ToString::to_string).collect();
    Ok(format!("{}\n\norder: {}", against_bound("peak", peak_bytes, lower_bound), order.join(" ")))
}

fn parse(text: &[u8]) -> Result<Problem> {
    let mut json = serde_json::Deserializer::from_slice(text);
    let graph: Graph = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| if error.inner().is_data() { error.into() } else { not_json(error.into_inner()) })?;
    json.end().map_err(not_json)?;

    let mut problem = Problem::new(graph.ops.index())?;
    for (index, edge) in graph.edges.iter().enumerate() {
        let [before, after] = edge[..] else {
            bail!("edges[{index}]: expected two ops, [before, after], but found {}", edge.len());
        };
        problem.add_edge(before.index(), after.index()).with_context(|| format!("edges[{index}]"))?;
    }
    for (index, Buffer { bytes, ops }) in graph.buffers.iter().enumerate() {
        ensure!(!ops.is_empty(), "buffers[{index}]: it has no ops; list those that write or read it");
        problem
            .add_buffer(bytes.0, ops.iter().map(|op| op.index()), Lifetime::TEMPORARY)
            .with_context(|| format!("buffers[{index}]"))?;
    }
    Ok(problem)
}

fn not_json(error: serde_json::Error) -> anyhow::Error {
    anyhow::Error::new(error).context("it is not valid JSON")
}
