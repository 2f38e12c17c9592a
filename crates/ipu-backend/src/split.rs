//! Running chains of ops a chunk at a time, when their tensors would crowd the tiles.

use ir_core::OpId;
use ops::{Graph, Op, Signature};
use transforms::{
    Budget, CostModel, FitReport, Layouts, Planned, Planner, ProgressCallback, Storage, StorageOptions,
    Target,
};

use crate::{Codelet, Machine, Work};

/// All the tiles as one memory. Tensors are spread evenly, so what lowers its peak lowers theirs.
struct Chip<'a> {
    machine: &'a Machine,
    options: StorageOptions,
}

/// Rewrites of a graph with about a half of its peak, a quarter, and the least, as far as those can be had.
pub(crate) fn smaller(graph: &Graph, machine: &Machine) -> impl Iterator<Item = (Graph, FitReport)> {
    let chip = Chip { machine, options: StorageOptions::default() };
    let whole = chip.plan(graph.clone()).map_or(0, |planned| planned.bytes);
    let budgets = [Budget::Bytes(whole / 2), Budget::Bytes(whole / 4), Budget::Min].into_iter();
    let fitted = budgets.filter_map(move |budget| {
        transforms::fit(graph.clone(), &chip, budget, &ProgressCallback::default()).ok()
    });
    fitted
        .filter(|(_, fit_report)| !fit_report.rewrites.is_empty())
        .map(|(planned, fit_report)| (planned.details, fit_report))
}

impl Target for Chip<'_> {
    /// An exchange brings any view into any order.
    fn scratch_bytes(&self, _graph: &Graph, _op: OpId, layouts: &Layouts) -> Option<usize> {
        layouts.overwritten.is_none().then_some(0)
    }
}

impl CostModel for Chip<'_> {
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64 {
        let inputs = signature.inputs().iter().map(|&ty| ty.clone()).collect();
        let whole = Codelet { work: Work::Op(op.clone()), inputs, outputs: signature.outputs().to_vec() };
        let exchange = whole.bytes() as u64 / self.machine.exchange_bytes_per_cycle;
        self.machine.sync_cycles
            + whole.cycles(self.machine).saturating_add(exchange) / self.machine.tiles as u64
    }
}

impl Planner for Chip<'_> {
    /// The graph as it was given, before its storage was planned.
    type Details = Graph;
    type Error = transforms::Error;

    fn plan(&self, details: Graph) -> Result<Planned<Graph>, Self::Error> {
        let mut graph = details.clone();
        let storage = Storage::plan(&mut graph, self, &self.options)?;
        let bytes = storage.peak_bytes();
        Ok(Planned::new(graph, storage, bytes, details))
    }

    fn storage_options(&self) -> &StorageOptions {
        &self.options
    }
}
