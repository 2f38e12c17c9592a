//! The set of constraints, and the questions that it answers.

mod acyclic;
mod edges;
mod transfer;

use std::fmt;

use ir_core::{Graph, GraphId, OpId};
use rustc_hash::FxHashMap;

use crate::{Constraint, Error};
use acyclic::CycleCheck;
use edges::Edges;

/// Constraints on the order of ops, beyond those that the flow of data sets.
///
/// One value serves a graph, or all the graphs of an [`Ir`](ir_core::Ir); each constraint joins two
/// ops of the same graph. An edit succeeds or changes nothing, and one that would close a cycle,
/// through constraints or data, is refused with the path. Lists come in id order.
///
/// The graph may be edited between calls. The next call that takes the graph catches up, at a cost
/// that follows those edits, and reports any cycle that they closed. The constraints of an op that
/// has left its graph order nothing, but stay until they are [transferred](Self::transfer) or
/// [pruned](Self::prune).
#[derive(Clone, Default)]
pub struct TopoCons {
    edges: Edges,
    checks: FxHashMap<GraphId, CycleCheck>,
}

impl TopoCons {
    /// No constraints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes `before` run before `after`. If they are already tied, they stay so.
    pub fn insert<O>(&mut self, graph: &Graph<O>, before: OpId, after: OpId) -> Result<(), Error> {
        self.insert_all(graph, [Constraint::new(before, after)])
    }

    /// Makes `before` run before `after`, and right before it where that is possible.
    pub fn insert_tied<O>(&mut self, graph: &Graph<O>, before: OpId, after: OpId) -> Result<(), Error> {
        self.insert_all(graph, [Constraint::tied(before, after)])
    }

    /// Inserts all of these [`Constraint`]s or `(before, after)` pairs, or none.
    pub fn insert_all<O>(
        &mut self,
        graph: &Graph<O>,
        constraints: impl IntoIterator<Item = impl Into<Constraint>>,
    ) -> Result<(), Error> {
        let constraints: Vec<Constraint> = constraints.into_iter().map(Into::into).collect();
        for constraint in &constraints {
            graph.node(constraint.before)?;
            graph.node(constraint.after)?;
        }
        self.atomically(|edit| edit.add(graph, constraints))
    }

    /// Drops one constraint, and says whether it was there.
    pub fn remove(&mut self, before: OpId, after: OpId) -> bool {
        self.edges.set(before, after, None).is_some()
    }

    /// Drops every constraint of `op`. [`bypass`](Self::bypass) keeps the order that they implied.
    pub fn remove_op(&mut self, op: OpId) {
        for constraint in self.edges.of(op) {
            self.remove(constraint.before, constraint.after);
        }
    }

    /// Drops the constraints of the ops that have left `graph`.
    pub fn prune<O>(&mut self, graph: &Graph<O>) {
        let left = |op: &OpId| op.graph() == graph.id() && graph.node(*op).is_err();
        for op in self.edges.ops().into_iter().filter(left) {
            self.remove_op(op);
        }
    }

    /// Checks that edits of `graph` have not closed a cycle with the constraints.
    pub fn verify<O>(&mut self, graph: &Graph<O>) -> Result<(), Error> {
        self.checks.entry(graph.id()).or_default().catch_up(graph, &self.edges)
    }

    /// Whether this very constraint is there, tied or not. An order that is only implied does not count.
    pub fn contains(&self, before: OpId, after: OpId) -> bool {
        self.edges.get(before, after).is_some()
    }

    /// Whether this very constraint is there, and tied.
    pub fn is_tied(&self, before: OpId, after: OpId) -> bool {
        self.edges.get(before, after) == Some(true)
    }

    /// Whether `op` is at either end of a constraint.
    pub fn has_constraint(&self, op: OpId) -> bool {
        self.befores(op).chain(self.afters(op)).next().is_some()
    }

    /// The ops that a constraint, tied or not, puts before `op`.
    pub fn befores(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.edges.entering(op).map(|constraint| constraint.before)
    }

    /// The ops that a constraint, tied or not, puts after `op`.
    pub fn afters(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.edges.leaving(op).map(|constraint| constraint.after)
    }

    /// The ops that a tied constraint puts before `op`.
    pub fn tied_befores(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.edges.entering(op).filter(|constraint| constraint.tied).map(|constraint| constraint.before)
    }

    /// The ops that a tied constraint puts after `op`.
    pub fn tied_afters(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.edges.leaving(op).filter(|constraint| constraint.tied).map(|constraint| constraint.after)
    }

    /// Every constraint, once.
    pub fn iter(&self) -> impl Iterator<Item = Constraint> {
        self.edges.ops().into_iter().flat_map(|op| self.edges.leaving(op))
    }

    /// Whether there are no constraints.
    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// Runs `steps`, and undoes them if they fail.
    fn atomically(&mut self, steps: impl FnOnce(&mut Edit) -> Result<(), Error>) -> Result<(), Error> {
        let mut edit = Edit { cons: self, undo: Vec::new() };
        let outcome = steps(&mut edit);
        if outcome.is_err() {
            for (before, after, state) in edit.undo.into_iter().rev() {
                if self.edges.set(before, after, state).is_none() {
                    // The ranks may have moved while this edge was away.
                    self.checks.entry(before.graph()).or_default().doubt(after);
                }
            }
        }
        outcome
    }
}

/// Changes that can be undone.
struct Edit<'a> {
    cons: &'a mut TopoCons,
    /// Each edge that was touched, with its state before: absent, or whether it was tied.
    undo: Vec<(OpId, OpId, Option<bool>)>,
}

impl Edit<'_> {
    fn add<O>(
        &mut self,
        graph: &Graph<O>,
        constraints: impl IntoIterator<Item = Constraint>,
    ) -> Result<(), Error> {
        let TopoCons { edges, checks } = self.cons;
        let check = checks.entry(graph.id()).or_default();
        check.catch_up(graph, edges)?;
        for Constraint { before, after, tied } in constraints {
            check.admit(graph, edges, before, after)?;
            let state = edges.get(before, after);
            edges.set(before, after, state.max(Some(tied)));
            self.undo.push((before, after, state));
        }
        Ok(())
    }

    fn remove_op(&mut self, op: OpId) {
        for Constraint { before, after, .. } in self.cons.edges.of(op) {
            self.undo.push((before, after, self.cons.edges.set(before, after, None)));
        }
    }
}

impl PartialEq for TopoCons {
    fn eq(&self, other: &Self) -> bool {
        self.edges == other.edges
    }
}

impl Eq for TopoCons {}

impl fmt::Display for TopoCons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "TopoCons:")?;
        self.iter().try_for_each(|constraint| writeln!(f, "  {constraint}"))
    }
}

impl fmt::Debug for TopoCons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
