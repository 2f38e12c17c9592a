//! A program as one web page: the tile map and the timeline. The script beside this file draws them.

use ipu_backend::{Overflow, Program, TileUse};
use serde_json::{Value, json};

use super::figures::{figures, machine, profile_json};
use crate::Error;
use crate::report::page::framed;

/// The most tensors that the page of an overflow blames.
const CULPRITS: usize = 25;

impl Error {
    /// If a model overflows the tiles of an IPU, one web page that shows which tiles do, and the tensors that fill them.
    pub fn to_html(&self, title: &str) -> Option<String> {
        let Self::Ipu(ipu_backend::Error::DoesNotFit(overflow)) = self else { return None };
        Some(page("", &overflow_data(title, overflow)))
    }
}

pub(crate) fn render(title: &str, program: &Program, preface: &str) -> String {
    page(preface, &data(title, program))
}

fn page(preface: &str, data: &Value) -> String {
    let (style, body, script) =
        (include_str!("page.css"), include_str!("page.html"), include_str!("page.js"));
    framed("IPU plan", style, &[preface, body].concat(), data, script)
}

fn tiles(tiles: &[TileUse]) -> Vec<[usize; 3]> {
    tiles.iter().map(|tile| [tile.data_bytes, tile.weight_bytes, tile.code_bytes]).collect()
}

fn overflow_data(title: &str, overflow: &Overflow) -> Value {
    let Overflow { peak, ipus, tile_bytes, .. } = overflow;
    let culprits = overflow.culprits.iter().take(CULPRITS).map(|own| json!([own.name, own.tiles, own.bytes]));
    json!({
        "title": title,
        "machine": format!("{} tiles", overflow.tiles.len()),
        "ipus": ipus,
        "microBatches": 0,
        "figures": {
            "tile_capacity_bytes": tile_bytes,
            "max_tile_bytes": overflow.needed_bytes - peak.code_bytes,
            "code_bytes": peak.code_bytes,
            "fullest_tile": { "ipu": peak.ipu, "tile": peak.tile, "step": peak.step },
        },
        "tiles": tiles(&overflow.tiles),
        "variables": peak.variables,
        "steps": [],
        "handsOver": [],
        "overflow": { "message": overflow.to_string(), "culprits": culprits.collect::<Vec<_>>() },
    })
}

fn data(title: &str, program: &Program) -> Value {
    let (options, peak) = (program.options(), program.peak());
    let handovers = program.stages().iter().map(|stage| stage.handover.is_some());
    json!({
        "title": title,
        "machine": machine(program),
        "ipus": options.ipus,
        "microBatches": options.micro_batches,
        "figures": figures(program),
        "tiles": tiles(program.tiles()),
        "variables": peak.variables,
        "steps": profile_json(program),
        "handsOver": handovers.collect::<Vec<_>>(),
    })
}
