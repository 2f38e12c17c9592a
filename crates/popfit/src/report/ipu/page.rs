//! A program as one web page: the tile map and the timeline. The script beside this file draws them.

use ipu_backend::Program;
use serde_json::{Value, json};

use super::figures::{figures, machine, profile_json};
use crate::report::page::framed;

pub(crate) fn render(title: &str, program: &Program, preface: &str) -> String {
    let (style, body, script) =
        (include_str!("page.css"), include_str!("page.html"), include_str!("page.js"));
    framed("IPU plan", style, &[preface, body].concat(), &data(title, program), script)
}

fn data(title: &str, program: &Program) -> Value {
    let (options, peak) = (program.options(), program.peak());
    let tiles = program.tiles().iter().map(|tile| [tile.data_bytes, tile.weight_bytes, tile.code_bytes]);
    let handovers = program.stages().iter().map(|stage| stage.handover.is_some());
    json!({
        "title": title,
        "machine": machine(program),
        "ipus": options.ipus,
        "microBatches": options.micro_batches,
        "figures": figures(program),
        "tiles": tiles.collect::<Vec<_>>(),
        "variables": peak.variables,
        "steps": profile_json(program),
        "handsOver": handovers.collect::<Vec<_>>(),
    })
}
