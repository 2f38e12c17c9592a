//! The passes that make one plan of a graph. Fitting a budget runs them again for each rewrite that it tries.

use ir_core::OpId;
use ops::{Graph, Op, Signature};
use transforms::{Clock, PassLog, Planned, Planner, Storage, StorageOptions};

use super::bodies::Loans;
use super::buffers::Arena;
use super::{Options, Step};
use crate::lower::Action;
use crate::target::Host;
use crate::{Error, fuse};

/// Says which buffers lie outside a plan's own arena.
pub(super) type Lend<'a> = &'a dyn Fn(&Graph, &Storage) -> Result<Loans, Error>;

pub(super) struct Passes<'a> {
    pub(super) host: Host,
    pub(super) options: &'a Options,
    pub(super) lend: Lend<'a>,
}

pub(super) struct Details {
    pub(super) steps: Vec<Step>,
    pub(super) arena: Arena,
    pub(super) log: PassLog,
}

impl Clock for Passes<'_> {
    fn cycles(&self, op: &Op, signature: &Signature<'_>) -> u64 {
        crate::clock::cycles(&self.host.machine, op, signature)
    }
}

impl Planner for Passes<'_> {
    type Details = Details;
    type Error = Error;

    fn plan(&self, mut graph: Graph) -> Result<Planned<Details>, Error> {
        let (host, options, mut log) = (&self.host, self.storage_options(), PassLog::default());
        host.bodies.plan_all(&graph)?;
        log.run("fuse", || {
            let removed = fuse::fuse(&mut graph, host, &options.constraints)?;
            Ok::<_, Error>(((), format!("{removed} ops fused into others, {} left", graph.nodes().count())))
        })?;
        let storage = log.run("storage", || {
            let storage = Storage::plan(&mut graph, host, options)?;
            let summary = storage.to_string();
            Ok::<_, Error>((storage, summary))
        })?;
        let steps = log.run("lower", || {
            let steps = lower(&graph, host, &storage)?;
            let plain = steps.iter().filter(|step| matches!(step.lowered.action, Action::Plain(_))).count();
            let summary =
                format!("{} steps for {}, {plain} of them plain", steps.len(), host.machine.level());
            Ok::<_, Error>((steps, summary))
        })?;
        let arena = log.run("pack", || {
            let arena = Arena::pack(&graph, &storage, &options.states, &(self.lend)(&graph, &storage)?)?;
            let summary = format!("{} buffers in {} bytes", arena.buffers.len(), arena.bytes);
            Ok::<_, Error>((arena, summary))
        })?;
        Ok(Planned { graph, storage, bytes: arena.own_bytes, details: Details { steps, arena, log } })
    }

    fn storage_options(&self) -> &StorageOptions {
        &self.options.storage
    }
}

fn lower(graph: &Graph, host: &Host, storage: &Storage) -> Result<Vec<Step>, Error> {
    let step = |&op: &OpId| {
        let lowered = host.lower(graph, op, &storage.layouts(graph, op)?)?;
        let lowered =
            lowered.ok_or_else(|| transforms::Error::Unrunnable(ops::describe(graph, &graph[op])))?;
        Ok(Step { op, lowered, flops: graph[op].op().flops(&Signature::of(graph, op)?) })
    };
    storage.steps().iter().map(step).collect()
}
