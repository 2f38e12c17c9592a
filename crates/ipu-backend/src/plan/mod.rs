//! Choosing how to cut each op over the tiles, by a cost of cycles and memory.

mod task;

use ir_core::{Shape, TensorType};
use ops::Op;
use regions::IndexBox;
use rustc_hash::FxHashMap;

pub(crate) use task::Task;

use crate::Machine;
use crate::grid::{self, Grid};

/// One vertex should take no more than this part of a tile. Each byte beyond costs as much as many cycles.
const VERTEX_SHARE: usize = 3;
const EXCESS_COST: f64 = 64.0;
/// What each tile that an op uses adds to its cost, so that little work is not spread thin for nothing.
const TILE_COST: f64 = 1.0 / 32.0;
/// Numbers of parts that do not divide an axis are tried only this far apart.
const SPACING: f64 = 1.1;
const MAX_ROUNDS: usize = 16;

/// Where an input of an op is so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Residency {
    /// Nowhere yet, so it will be put where it is read.
    Unplaced,
    /// On the tiles that read it.
    Local,
    /// Somewhere else.
    Remote,
}

/// A later op that reads a weight which the op being planned will place.
pub(crate) struct SecondReader<'a> {
    pub(crate) task: Task<'a>,
    /// Where its inputs will be, if it works on the weight's tiles.
    pub(crate) residencies: Vec<Residency>,
    /// For each axis of the work being planned, the axis of its own work that cuts the weight alike.
    pub(crate) axes: Vec<Option<usize>>,
}

/// What it costs to cut each axis into so many parts, if that can be done.
type CostFn<'a> = dyn Fn(&Shape) -> Option<f64> + 'a;

/// An op with its inputs, and where those are.
type PlanKey = (Op, Vec<TensorType>, Vec<Residency>);

pub(crate) struct Planner {
    machine: Machine,
    /// The cost of a byte on a tile, in cycles.
    byte_cost: f64,
    known: FxHashMap<PlanKey, (Shape, f64)>,
}

impl Planner {
    pub(crate) fn new(machine: &Machine, byte_cost: f64) -> Self {
        Self { machine: machine.clone(), byte_cost, known: FxHashMap::default() }
    }

    /// The cheapest number of parts for each axis of the work, with its cost.
    pub(crate) fn best(&mut self, task: &Task<'_>, residencies: &[Residency]) -> (Shape, f64) {
        let types = task.signature.inputs().iter().map(|&ty| ty.clone()).collect();
        let key = (task.op.clone(), types, residencies.to_vec());
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let best = self.search(task, &|counts| self.cost(task, counts, residencies));
        self.known.insert(key, best.clone());
        best
    }

    /// The parts that are cheapest for two ops together, where the second can use the same tiles or move the weight.
    pub(crate) fn best_with(
        &mut self,
        task: &Task<'_>,
        residencies: &[Residency],
        other: &SecondReader<'_>,
    ) -> Shape {
        let (_, moving) = self.best(&other.task, &vec![Residency::Remote; other.residencies.len()]);
        let following = |counts: &Shape| {
            let counts = grid::moved_counts(&task.shape, counts, &other.task.shape, &other.axes)?;
            self.cost(&other.task, &counts, &other.residencies).filter(|_| other.task.admits_parts(counts[0]))
        };
        let both = |counts: &Shape| {
            Some(self.cost(task, counts, residencies)? + following(counts).unwrap_or(moving).min(moving))
        };
        self.search(task, &both).0
    }

    fn search(&self, task: &Task<'_>, cost: &CostFn<'_>) -> (Shape, f64) {
        let mut choices: Vec<_> = (0..task.shape.len()).map(|axis| self.choices(task, axis)).collect();
        // The cost looks at one chunk, and the others may turn out not to exist: half a group of channels, say.
        loop {
            let (counts, cost) = self.descend(&choices, cost);
            match (0..counts.len()).find(|&axis| !can_cut(task, axis, counts[axis])) {
                Some(axis) => choices[axis].retain(|&count| count != counts[axis]),
                None => return (counts, cost),
            }
        }
    }

    /// The cost of working on the tiles of a grid, if the op can be cut so.
    pub(crate) fn cost_on(&self, task: &Task<'_>, grid: &Grid, residencies: &[Residency]) -> Option<f64> {
        let cost =
            self.cost(task, &grid.counts, residencies).filter(|_| task.admits_parts(grid.counts[0]))?;
        (0..grid.counts.len()).all(|axis| can_cut(task, axis, grid.counts[axis])).then_some(cost)
    }

    /// The numbers of parts that are worth trying on an axis, ascending.
    fn choices(&self, task: &Task<'_>, axis: usize) -> Vec<usize> {
        let (len, most) = (task.shape[axis], task.shape[axis].min(self.machine.tiles));
        let mut choices = vec![1];
        for count in (2..=most).filter(|&count| axis > 0 || task.admits_parts(count)) {
            let last = choices[choices.len() - 1];
            let is_apart = self.machine.tiles.is_multiple_of(count) || count as f64 >= last as f64 * SPACING;
            if len.is_multiple_of(count) || (is_apart && len.div_ceil(count) < len.div_ceil(last)) {
                choices.push(count);
            }
        }
        choices
    }

    /// Starts from one tile and takes the best change until none helps. A change sets one axis, and may give
    /// another all the tiles that are then left.
    fn descend(&self, choices: &[Vec<usize>], cost: &CostFn<'_>) -> (Shape, f64) {
        let mut costs = FxHashMap::default();
        let mut cost = |counts: &Shape| {
            *costs.entry(counts.clone()).or_insert_with(|| cost(counts).unwrap_or(f64::INFINITY))
        };
        let axes: Vec<_> = (0..choices.len()).filter(|&axis| choices[axis].len() > 1).collect();
        let ones: Shape = choices.iter().map(|_| 1).collect();
        let mut best = (ones.clone(), cost(&ones));
        for _ in 0..MAX_ROUNDS {
            let start = best.0.clone();
            let settings =
                axes.iter().flat_map(|&axis| choices[axis].iter().map(move |&count| (axis, count)));
            for ((axis, count), &other) in
                settings.flat_map(|setting| axes.iter().map(move |other| (setting, other)))
            {
                let mut counts = start.clone();
                counts[axis] = count;
                if other != axis {
                    let left = self.machine.tiles / (counts.element_count() / counts[other]);
                    counts[other] = choices[other].iter().copied().rfind(|&count| count <= left).unwrap_or(1);
                }
                if counts.element_count() <= self.machine.tiles && cost(&counts) < best.1 {
                    best = (counts.clone(), cost(&counts));
                }
            }
            if best.0 == start {
                break;
            }
        }
        best
    }

    /// The estimated cycles of the largest chunk, with its exchange and any merge, plus the cost of its memory.
    fn cost(&self, task: &Task<'_>, counts: &Shape, residencies: &[Residency]) -> Option<f64> {
        let machine = &self.machine;
        // A part in the middle reads a halo on both sides.
        let largest = |(&len, &count): (&usize, &usize)| {
            (count / 2..count)
                .map(|number| regions::even_part(len, count, number))
                .find(|part| part.len() == len.div_ceil(count))
        };
        let window: IndexBox = task.shape.iter().zip(counts.iter()).map(largest).collect::<Option<_>>()?;
        let (codelet, _) = task.chunk(&window)?;
        let tiles = counts.element_count() as f64;

        let received = |((part, whole), residency): ((&TensorType, &&TensorType), &Residency)| {
            let is_shared = tiles * part.byte_len() as f64 >= 2.0 * whole.byte_len() as f64;
            let moves = *residency == Residency::Remote || (*residency == Residency::Unplaced && is_shared);
            if moves { part.byte_len() as f64 } else { 0.0 }
        };
        let received: f64 =
            codelet.inputs.iter().zip(task.signature.inputs()).zip(residencies).map(received).sum();
        let exchange =
            |bytes: f64| machine.sync_cycles as f64 + bytes / machine.exchange_bytes_per_cycle as f64;
        let mut cycles =
            codelet.cycles(machine) as f64 + if received > 0.0 { exchange(received) } else { 0.0 };
        let in_place =
            codelet.inputs.iter().zip(residencies).filter(|(_, residency)| **residency == Residency::Local);
        let mut bytes = codelet.bytes() as f64 - in_place.map(|(ty, _)| ty.byte_len() as f64).sum::<f64>();
        if counts[0] > 1 {
            // Each tile of the merge gets every part of at least one element.
            let partials =
                codelet.outputs[0].byte_len().max(counts[0] * codelet.outputs[0].dtype.size()) as f64;
            cycles += exchange(partials)
                + machine.start_cycles as f64
                + partials / machine.memory_bytes_per_cycle as f64;
            bytes = bytes.max(2.0 * partials);
        }
        let excess = (bytes - (machine.tile_bytes / VERTEX_SHARE) as f64).max(0.0);
        Some(cycles + self.byte_cost * bytes + EXCESS_COST * excess + TILE_COST * tiles)
    }
}

/// Whether the op has a chunk for every one of so many parts of an axis.
fn can_cut(task: &Task<'_>, axis: usize, count: usize) -> bool {
    let mut window = IndexBox::full(&task.shape);
    count == 1
        || (0..count).all(|number| {
            window[axis] = regions::even_part(task.shape[axis], count, number);
            task.chunk(&window).is_some()
        })
}
