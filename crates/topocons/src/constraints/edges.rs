//! Where constraints are stored. Nothing here checks them.

use std::collections::BTreeMap;

use ir_core::{Graph, OpId};
use rustc_hash::FxHashMap;

use crate::Constraint;

/// For each op that has any, its neighbours on one side and whether each is tied.
type Neighbours = FxHashMap<OpId, BTreeMap<OpId, bool>>;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Edges {
    befores: Neighbours,
    afters: Neighbours,
}

impl Edges {
    /// Whether the edge is tied, if it is there.
    pub(super) fn get(&self, before: OpId, after: OpId) -> Option<bool> {
        self.afters.get(&before)?.get(&after).copied()
    }

    /// Sets what [`get`](Self::get) gives, and returns what it gave.
    pub(super) fn set(&mut self, before: OpId, after: OpId, state: Option<bool>) -> Option<bool> {
        let set_side = |side: &mut Neighbours, op, neighbour| {
            let neighbours = side.entry(op).or_default();
            let old = match state {
                Some(tied) => neighbours.insert(neighbour, tied),
                None => neighbours.remove(&neighbour),
            };
            if neighbours.is_empty() {
                side.remove(&op);
            }
            old
        };
        set_side(&mut self.befores, after, before);
        set_side(&mut self.afters, before, after)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.afters.is_empty()
    }

    /// Every op at an end of an edge, in id order.
    pub(super) fn ops(&self) -> Vec<OpId> {
        let mut ops: Vec<_> = self.befores.keys().chain(self.afters.keys()).copied().collect();
        ops.sort_unstable();
        ops.dedup();
        ops
    }

    pub(super) fn entering(&self, after: OpId) -> impl Iterator<Item = Constraint> {
        let befores = self.befores.get(&after).into_iter().flatten();
        befores.map(move |(&before, &tied)| Constraint { before, after, tied })
    }

    pub(super) fn leaving(&self, before: OpId) -> impl Iterator<Item = Constraint> {
        let afters = self.afters.get(&before).into_iter().flatten();
        afters.map(move |(&after, &tied)| Constraint { before, after, tied })
    }

    pub(super) fn of(&self, op: OpId) -> Vec<Constraint> {
        self.entering(op).chain(self.leaving(op)).collect()
    }

    /// The ops of `graph` that data or a constraint puts right before `op`.
    pub(super) fn predecessors<O>(&self, graph: &Graph<O>, op: OpId) -> impl Iterator<Item = OpId> {
        let constrained = self.entering(op).map(|constraint| constraint.before);
        graph.predecessors(op).chain(constrained.filter(|&other| graph.node(other).is_ok()))
    }

    /// The ops of `graph` that data or a constraint puts right after `op`.
    pub(super) fn successors<O>(&self, graph: &Graph<O>, op: OpId) -> impl Iterator<Item = OpId> {
        let constrained = self.leaving(op).map(|constraint| constraint.after);
        graph.successors(op).chain(constrained.filter(|&other| graph.node(other).is_ok()))
    }
}
