//! A program's memory and estimated cycles, as text and as JSON.

use std::fmt::{self, Formatter};

use ipu_backend::{Cycles, Program, Step};
use serde_json::{Map, Value, json};

use crate::text::{escape_name, format_size};

/// The most variables of the fullest tile that are listed.
const LISTED: usize = 8;

/// Totals over all the tiles.
struct Memory {
    data: usize,
    weights: usize,
    largest: usize,
    mean: usize,
    code: usize,
}

impl Memory {
    fn of(program: &Program) -> Self {
        let tiles = program.tiles().iter();
        let data = tiles.clone().map(|tile| tile.data_bytes).sum();
        Self {
            data,
            weights: tiles.clone().map(|tile| tile.weight_bytes).sum(),
            largest: program.max_tile_bytes(),
            mean: data / tiles.len(),
            code: tiles.map(|tile| tile.code_bytes).max().unwrap_or(0),
        }
    }
}

fn seconds(program: &Program) -> f64 {
    program.cycles().total() as f64 / program.options().machine.clock_hertz
}

fn cycles_json(cycles: Cycles) -> Value {
    json!({ "compute": cycles.compute, "sync": cycles.sync, "exchange": cycles.exchange })
}

/// The keys that every command's JSON has for an IPU.
pub(crate) fn figures(program: &Program) -> Map<String, Value> {
    let (memory, peak) = (Memory::of(program), program.peak());
    let largest =
        peak.variables.iter().take(LISTED).map(|(name, bytes)| json!({ "name": name, "bytes": bytes }));
    let stages = (0..program.stages().len()).map(|stage| program.stage_cycles(stage).total());
    let figures = [
        ("simulated", true.into()),
        ("arena_bytes", (memory.data - memory.weights).into()),
        ("weight_bytes", memory.weights.into()),
        ("streamed_bytes", program.streamed_bytes().into()),
        ("peak_live_bytes", program.tiles().iter().map(|tile| tile.live_bytes).sum::<usize>().into()),
        ("max_tile_bytes", memory.largest.into()),
        ("mean_tile_bytes", memory.mean.into()),
        ("code_bytes", memory.code.into()),
        ("tile_capacity_bytes", program.options().machine.tile_bytes.into()),
        (
            "fullest_tile",
            json!({ "ipu": peak.ipu, "tile": peak.tile, "step": peak.step, "largest": largest.collect::<Vec<_>>() }),
        ),
        ("distinct_steps", program.steps().len().into()),
        ("estimated_cycles", program.cycles().total().into()),
        ("estimated_cycles_by_kind", cycles_json(program.cycles())),
        ("estimated_stage_cycles", stages.collect()),
        ("estimated_seconds", seconds(program).into()),
        ("pipeline_use", program.pipeline_use().into()),
    ];
    figures.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// One line that says where a run took place.
pub(crate) fn summary(program: &Program) -> String {
    let (cycles, milliseconds) = (program.cycles().total(), seconds(program) * 1e3);
    format!("simulated on {}: an estimated {cycles} cycles, or {milliseconds:.3} ms", machine(program))
}

pub(super) fn machine(program: &Program) -> String {
    let (ipus, machine) = (program.options().ipus, &program.options().machine);
    format!(
        "{ipus} IPU{} of {} tiles of {}",
        if ipus == 1 { "" } else { "s" },
        machine.tiles,
        format_size(machine.tile_bytes)
    )
}

pub(crate) fn write_plan(text: &mut Formatter<'_>, program: &Program) -> fmt::Result {
    let (memory, peak) = (Memory::of(program), program.peak());
    writeln!(text, "Compiled for a simulator of {}.\n", machine(program))?;
    let totals = [
        ("data on the fullest tile", memory.largest),
        ("data on the mean tile", memory.mean),
        ("code allowance per tile", memory.code),
        ("weights on all tiles", memory.weights),
        ("other data on all tiles", memory.data - memory.weights),
    ];
    let streamed = Some(("weights streamed in", program.streamed_bytes())).filter(|&(_, bytes)| bytes > 0);
    for (title, bytes) in totals.into_iter().chain(streamed) {
        writeln!(text, "{title:<26}{:>12}  ({bytes} bytes)", format_size(bytes))?;
    }

    writeln!(
        text,
        "\nThe fullest is tile {} of IPU {}, at {}:",
        peak.tile,
        peak.ipu,
        escape_name(&peak.step)
    )?;
    let (listed, rest) = peak.variables.split_at(peak.variables.len().min(LISTED));
    for (name, bytes) in listed {
        writeln!(text, "{:>20}  {}", format_size(*bytes), escape_name(name))?;
    }
    if !rest.is_empty() {
        writeln!(
            text,
            "{:>20}  {} more",
            format_size(rest.iter().map(|(_, bytes)| bytes).sum()),
            rest.len()
        )?;
    }

    for rewrite in &program.fit_report().rewrites {
        writeln!(text, "To fit: {}", escape_name(&rewrite.to_string()))?;
    }

    let cycles = program.cycles();
    writeln!(
        text,
        "\nAn estimate of one run is {} cycles, or {:.3} ms:",
        cycles.total(),
        seconds(program) * 1e3
    )?;
    for (title, part) in [("compute", cycles.compute), ("sync", cycles.sync), ("exchange", cycles.exchange)] {
        writeln!(text, "{part:>20}  {title} ({:.0}%)", 100.0 * part as f64 / cycles.total().max(1) as f64)?;
    }
    let (steps, functions) = (program.steps().len(), program.functions().len());
    writeln!(text, "\nIt has {steps} distinct steps; functions and bodies: {functions}.")?;
    if program.options().ipus > 1 {
        let (batches, used) = (program.options().micro_batches, 100.0 * program.pipeline_use());
        writeln!(text, "With micro-batches: {batches}, the IPUs are in use {used:.0}% of the time.")?;
    }
    for stage in (0..program.stages().len()).filter(|_| program.stages().len() > 1) {
        writeln!(text, "{:>20}  cycles for each in stage {stage}", program.stage_cycles(stage).total())?;
    }
    Ok(())
}

/// The steps that one micro-batch goes through, with the stage of each and its cycles over all trips.
fn timeline(program: &Program) -> impl Iterator<Item = (usize, &Step, Cycles)> {
    program.stages().iter().enumerate().flat_map(move |(number, stage)| {
        let handover = stage.handover.map(|step| (step, program.steps()[step].cycles));
        program
            .profile(number)
            .into_iter()
            .chain(handover)
            .map(move |(step, cycles)| (number, &program.steps()[step], cycles))
    })
}

pub(crate) fn profile_json(program: &Program) -> Value {
    let row = |(stage, step, cycles): (usize, &Step, Cycles)| json!({ "node": step.node, "op": step.op, "ipu": step.ipu, "stage": stage, "tiles": step.tiles().len(), "estimated_cycles_by_kind": cycles_json(cycles) });
    timeline(program).map(row).collect()
}

pub(crate) fn write_profile(text: &mut Formatter<'_>, program: &Program) -> fmt::Result {
    writeln!(text, "Estimated cycles of each step, for one micro-batch:")?;
    writeln!(
        text,
        "{:>5} {:>4} {:>6} {:>9} {:>5} {:>9}  {:<24} node",
        "step", "IPU", "tiles", "compute", "sync", "exchange", "op"
    )?;
    for (number, (_, step, cycles)) in (1..).zip(timeline(program)) {
        let (Step { ipu, op, node, .. }, Cycles { compute, sync, exchange, .. }) = (step, cycles);
        writeln!(
            text,
            "{number:>5} {ipu:>4} {:>6} {compute:>9} {sync:>5} {exchange:>9}  {op:<24} {}",
            step.tiles().len(),
            escape_name(node)
        )?;
    }
    writeln!(text)
}
