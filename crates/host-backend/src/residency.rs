//! Which of a program's weights stay in memory, and when the others are read ahead.

use runtime::{Action, Block, Memory, Program, Residency, Step, staging_bytes};
use transforms::WeightUse;

/// About how much is read ahead at once. It lies in the system's cache, not in the process.
const PHASE_BYTES: usize = 8 << 20;
/// What a loop that ends on a condition is taken to run.
const USUAL_TRIPS: usize = 16;

/// Gives each weight its residency, within a limit on all that the program takes. The steps must have the scratch to
/// stream them. It says what a run's loads cost, in bytes.
pub(crate) fn assign(program: &mut Program, least_streamed: usize, limit: usize) -> f64 {
    let sized = |segment: &runtime::WeightSegment| WeightUse {
        bytes: staging_bytes(segment.bytes),
        ..WeightUse::default()
    };
    let streamable =
        |segment: &runtime::WeightSegment| (segment.bytes >= least_streamed).then(|| sized(segment));
    let mut uses: Vec<_> = program.weights.iter().map(streamable).collect();
    count_loads(program, &program.main, 1.0, &mut uses);

    let pinned = program
        .weights
        .iter()
        .zip(&uses)
        .filter(|(_, used)| used.is_none())
        .map(|(segment, _)| staging_bytes(segment.bytes));
    let taken = pinned.fold(program.arena_bytes.saturating_add(program.table_bytes()), usize::saturating_add);
    let (segments, uses): (Vec<_>, Vec<_>) =
        uses.into_iter().enumerate().filter_map(|(segment, used)| Some((segment, used?))).unzip();
    let ranks = transforms::resident_ranks(&uses, limit.saturating_sub(taken));
    for (&segment, rank) in segments.iter().zip(&ranks) {
        program.weights[segment].residency = rank.map_or(Residency::Streamed, Residency::Cached);
    }
    read_ahead(program);
    uses.iter().zip(&ranks).filter(|(_, rank)| rank.is_none()).map(|(used, _)| used.cost()).sum()
}

fn segments(step: &Step) -> impl Iterator<Item = (usize, usize)> {
    let segment = |(position, input): (usize, &runtime::Operand)| match input.view.memory {
        Memory::Weight(segment) => Some((position, segment)),
        Memory::Arena => None,
    };
    step.inputs.iter().enumerate().filter_map(segment)
}

/// A weight that cannot be streamed loses its entry.
fn count_loads(program: &Program, block: &Block, runs: f64, uses: &mut [Option<WeightUse>]) {
    for step in block.steps() {
        for (position, segment) in segments(step) {
            let (loads, bytes) = match (&step.action, position) {
                (Action::If(_) | Action::Loop { .. }, _) => {
                    uses[segment] = None;
                    continue;
                }
                // To read a row takes a small part of the time that all the threads take to meet.
                (Action::GatherRows, 0) => (
                    step.inputs[1].view.shape.element_count() as f64 / 8.0,
                    step.outputs[0].view.bytes().len(),
                ),
                _ => (1.0, program.weights[segment].bytes),
            };
            if let Some(used) = &mut uses[segment] {
                (used.loads, used.loaded_bytes) =
                    (used.loads + runs * loads, used.loaded_bytes + runs * bytes as f64);
            }
        }
        let trips =
            if let Action::Loop { trips, .. } = step.action { trips.unwrap_or(USUAL_TRIPS) } else { 1 };
        step.action
            .bodies()
            .iter()
            .for_each(|body| count_loads(program, &body.block, runs * trips as f64, uses));
    }
}

/// The streamed segments that a step and its bodies read whole.
fn streamed(program: &Program, step: &Step, found: &mut Vec<usize>) {
    let whole = segments(step)
        .filter(|&(position, _)| position > 0 || step.action != Action::GatherRows)
        .map(|(_, segment)| segment);
    found.extend(whole.filter(|&segment| program.weights[segment].residency == Residency::Streamed));
    step.action
        .bodies()
        .iter()
        .flat_map(|body| body.block.steps())
        .for_each(|inner| streamed(program, inner, found));
}

/// The first step of each phase reads the next one's weights ahead, and the last phase those of the next run's first.
fn read_ahead(program: &mut Program) {
    let loaded = program.main.steps().map(|step| {
        let mut found = Vec::new();
        streamed(program, step, &mut found);
        found
    });
    let loaded: Vec<_> = loaded.collect();
    let bytes =
        |segments: &Vec<usize>| (segments.iter().map(|&segment| program.weights[segment].bytes).sum(), false);
    let phases = transforms::phases(&Vec::from_iter(loaded.iter().map(bytes)), PHASE_BYTES);
    let mut by_phase = vec![Vec::new(); phases.last().map_or(0, |last| last + 1)];
    loaded.into_iter().zip(&phases).for_each(|(segments, &phase)| by_phase[phase].extend(segments));
    let count = by_phase.len();
    for (step, phase) in program.main.steps_mut().zip(phases).filter(|_| count > 1) {
        step.read_ahead = std::mem::take(&mut by_phase[(phase + 1) % count]);
        step.read_ahead.sort_unstable();
        step.read_ahead.dedup();
    }
}
