//! The cost model: estimates of the cycles that codelets, steps and programs take.

use ir_core::DType;
use ops::{OpKind, Signature};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Codelet, Cycles, Machine, Message, Program, Recipients, Step, Work};

impl Codelet {
    /// The start, and then its arithmetic or its loads and stores, whichever take longer.
    pub(crate) fn cycles(&self, machine: &Machine) -> u64 {
        let (arithmetic, touched) = match &self.work {
            Work::Op(op) => {
                let flops = Signature::infer(&**op, &self.inputs).map_or(0, |signature| op.flops(&signature));
                let is_product = matches!(op.kind(), OpKind::MatMul(_) | OpKind::Conv(_));
                let rate = machine
                    .flops_per_cycle(is_product, self.inputs.first().map_or(DType::F32, |ty| ty.dtype));
                (flops.div_ceil(rate), if matches!(op.kind(), OpKind::Gather(_)) { 1 } else { 0 })
            }
            Work::Lookup { .. } => (0, 1),
            Work::Scatter { .. } => (self.inputs[2].shape.element_count() as u64, 0),
            Work::Stack { .. } => {
                return machine.start_cycles
                    + (2 * self.inputs[0].byte_len() as u64).div_ceil(machine.memory_bytes_per_cycle);
            }
        };
        // A look-up touches only what it takes from its table.
        let untouched: usize = self.inputs[..touched].iter().map(|ty| ty.byte_len()).sum();
        let moves = ((self.bytes() - untouched) as u64).div_ceil(machine.memory_bytes_per_cycle);
        machine.start_cycles.saturating_add(arithmetic.max(moves))
    }
}

/// The bytes that one step moves.
#[derive(Default)]
struct Traffic {
    sent: FxHashMap<u32, usize>,
    received: FxHashMap<u32, usize>,
    copied: FxHashMap<u32, usize>,
    between_ipus: usize,
}

impl Traffic {
    fn add(&mut self, program: &Program, message: &Message) {
        let recipients: FxHashSet<_> =
            message.places().iter().map(|&place| program.share(place).tile).collect();
        let Some(&recipient) = recipients.iter().next() else { return };
        let mut held = FxHashMap::<u32, usize>::default();
        for block in &message.blocks {
            let elements: usize = program.nests[block.nest as usize].iter().map(|each| each.len).product();
            *held.entry(program.share(block.place).tile).or_default() +=
                elements * program.element_bytes(block);
        }
        let ipu = |tile: u32| tile as usize / program.options.machine.tiles;
        for (&tile, &bytes) in
            held.iter().filter(|(tile, _)| recipients.len() > 1 || !recipients.contains(tile))
        {
            *self.sent.entry(tile).or_default() += bytes;
            self.between_ipus += if ipu(tile) == ipu(recipient) { 0 } else { bytes };
        }
        for &tile in &recipients {
            let own = held.get(&tile).copied().unwrap_or(0);
            let listeners = 1 + usize::from(recipients.contains(&(tile ^ 1)));
            *self.copied.entry(tile).or_default() += own;
            *self.received.entry(tile).or_default() += (message.bytes - own).div_ceil(listeners);
        }
    }
}

impl Program {
    /// An estimate of one run, with all its micro-batches and any update. Time on the host's link is left out.
    pub fn cycles(&self) -> Cycles {
        let bodies: Vec<_> = (0..self.stages.len()).map(|stage| self.stage_cycles(stage)).collect();
        let handover = |stage: usize| self.stages[stage].handover.map(|step| self.steps[step].cycles);
        let first_steps = (0..self.stages.len()).map(|stage| self.steps_of(stage).next());
        let homes = Vec::from_iter(first_steps.map(|step| step.map_or(0, |step| self.steps[step].ipu)));
        let tick = |stages: std::ops::Range<usize>| {
            // Stages that share an IPU take turns.
            let mut ipus = vec![Cycles::default(); self.options.ipus];
            stages.clone().for_each(|stage| ipus[homes[stage]] = ipus[homes[stage]] + bodies[stage]);
            let slowest = [
                ipus.into_iter().max_by_key(Cycles::total),
                stages.filter_map(handover).max_by_key(Cycles::total),
            ];
            slowest.into_iter().flatten().sum()
        };
        let mut updates = vec![Cycles::default(); self.options.ipus];
        for step in self.update_steps().map(|step| &self.steps[step]) {
            updates[step.ipu] = updates[step.ipu] + step.cycles;
        }
        self.ticks().map(tick).chain(updates.into_iter().max_by_key(Cycles::total)).sum()
    }

    /// An estimate of a stage's body, for one micro-batch.
    pub fn stage_cycles(&self, stage: usize) -> Cycles {
        self.profile(stage).into_iter().map(|(_, cycles)| cycles).sum()
    }

    /// The share of a run that the average IPU spends in a stage's body, rather than waiting or handing over.
    pub fn pipeline_use(&self) -> f64 {
        let busy: f64 = (0..self.stages.len()).map(|stage| self.stage_cycles(stage).total() as f64).sum();
        let available = self.cycles().total().max(1) as f64 * self.options.ipus as f64;
        busy * self.options.micro_batches as f64 / available
    }

    pub(crate) fn estimate_steps(&mut self) {
        let codelets: Vec<_> =
            self.codelets.iter().map(|codelet| codelet.cycles(&self.options.machine)).collect();
        for step in 0..self.steps.len() {
            self.steps[step].cycles = self.estimate(&self.steps[step], &codelets);
        }
    }

    fn estimate(&self, step: &Step, codelets: &[u64]) -> Cycles {
        let (machine, mut traffic) = (&self.options.machine, Traffic::default());
        step.messages.iter().for_each(|message| traffic.add(self, message));
        let streamed = step.fills.iter().map(|&variable| self.variables[variable].streamed_bytes()).sum();

        let busiest = traffic.sent.values().chain(traffic.received.values()).max().copied().unwrap_or(0);
        let is_test = step.messages.iter().any(|message| matches!(message.to, Recipients::Control));
        let exchange = (busiest.max(is_test.into()) as u64)
            .div_ceil(machine.exchange_bytes_per_cycle)
            .max(machine.cycles_at(traffic.between_ipus, machine.link_bytes_per_second))
            .max(machine.cycles_at(streamed, machine.remote_bytes_per_second));
        let copying =
            |tile| (*traffic.copied.get(tile).unwrap_or(&0) as u64).div_ceil(machine.memory_bytes_per_cycle);
        let vertices = step
            .vertices
            .iter()
            .map(|vertex| codelets[vertex.codelet as usize].saturating_add(copying(&vertex.tile)));
        let compute = vertices.chain(traffic.copied.keys().map(copying)).max().unwrap_or(0);
        Cycles { compute, sync: if exchange > 0 { machine.sync_cycles } else { 0 }, exchange }
    }
}
