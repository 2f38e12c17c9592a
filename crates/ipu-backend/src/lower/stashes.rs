//! Tensors that wait on their IPU for a later stage of their micro-batch.

use ir_core::{Graph, OpId};
use ops::Op;
use transforms::Transfer;

use super::value::ValueId;
use super::{Body, Lowering};
use crate::{Action, Contents, Step};

impl Lowering<'_> {
    /// A tensor from stage `s` that is last restored in stage `r` has `r - s + 1` micro-batches under way, so
    /// its stash is a ring of as many entries.
    pub(super) fn restore(&mut self, step: Step, graph: &Graph<Op>, op: OpId, value: ValueId) -> ValueId {
        let (Body::Stage(stage), source) = (self.body, graph[op].inputs()[0]) else { return value };
        let name = graph[source].name();
        if !self.rings.contains_key(&source) {
            let readers = graph[source].consumers().map(|port| &graph[port.op]);
            let restores = readers.filter(|node| Transfer::of(node.op()) == Some(Transfer::Restore));
            let last = restores.map(|node| self.stage_of(node.placement())).max().unwrap_or(stage);
            let (made, mut ring, mut steps) = (self.stage_of(self.location(source)), Vec::new(), Vec::new());
            for _ in made..=last {
                let (entry, messages) = self.duplicate(value, &format!("{name} (stash)"), step.ipu);
                let variable = self.variable_of(entry);
                self.program.variables[variable].contents = Contents::Stash;
                steps.push(Step { messages, ..Step::new("Stash", name, step.ipu) });
                ring.push(entry);
            }
            self.add_ring(made, steps);
            self.rings.insert(source, ring);
        }
        let ring = self.rings[&source].clone();
        let (restored, _) = self.duplicate(ring[0], name, step.ipu);
        let variable = self.variable_of(restored);
        let steps =
            ring.into_iter().map(|entry| Step { messages: self.fill(variable, entry), ..step.clone() });
        let steps = steps.collect();
        self.add_ring(stage, steps);
        restored
    }

    fn add_ring(&mut self, stage: usize, steps: Vec<Step>) {
        self.program.stages[stage]
            .body
            .push(Action::Ring { first: self.program.steps.len(), len: steps.len() });
        self.program.steps.extend(steps);
    }
}
