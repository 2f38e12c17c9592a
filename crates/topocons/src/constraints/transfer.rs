//! Hands the constraints of ops on to the ops that replace them.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use ir_core::{Graph, GraphId, Ir, OpId};
use rustc_hash::FxHashMap;

use super::TopoCons;
use crate::{Constraint, Error};

impl TopoCons {
    /// Moves each constraint of `old`, with its tie, to every op of `new`.
    ///
    /// `old` may have left the graph already, and keeps its constraints if it is among `new`. A
    /// constraint that would join an op to itself is dropped. If `new` is empty, `old` is
    /// [bypassed](Self::bypass).
    pub fn transfer<O>(&mut self, graph: &Graph<O>, old: OpId, new: &[OpId]) -> Result<(), Error> {
        if new.is_empty() {
            return self.bypass(graph, old);
        }
        let copies = self.copies(graph, old, new)?;
        self.replace(graph, old, copies)
    }

    /// As [`transfer`](Self::transfer), but `old` keeps its constraints too.
    pub fn copy<O>(&mut self, graph: &Graph<O>, old: OpId, new: &[OpId]) -> Result<(), Error> {
        let copies = self.copies(graph, old, new)?;
        self.atomically(|edit| edit.add(graph, copies))
    }

    /// Drops every constraint of `op` but keeps the order that they implied: `a -> op -> b` leaves
    /// `a -> b`, tied if both were. While `op` is in the graph, one of the two may be a data edge.
    pub fn bypass<O>(&mut self, graph: &Graph<O>, op: OpId) -> Result<(), Error> {
        check_belonged(op, graph.id())?;
        let mut bridges = Vec::new();
        for entering in self.edges.entering(op) {
            let onward = |leaving: Constraint| Constraint {
                before: entering.before,
                after: leaving.after,
                tied: entering.tied && leaving.tied,
            };
            bridges.extend(self.edges.leaving(op).map(onward));
            bridges.extend(graph.successors(op).map(|reader| Constraint::new(entering.before, reader)));
        }
        for after in self.afters(op) {
            bridges.extend(graph.predecessors(op).map(|producer| Constraint::new(producer, after)));
        }
        bridges.retain(|bridge| bridge.before != bridge.after);
        self.replace(graph, op, bridges)
    }

    /// Moves the constraints of a group of ops to the `call` that replaces them, and into its subgraphs.
    ///
    /// `copies` takes each op of the group to its copies in subgraphs. A constraint with an op
    /// outside the group moves to `call`. One within the group joins each pair of copies that share
    /// a subgraph, and passes through ops that have no copy. Ties are kept. The group's ops may have
    /// left their graph already.
    pub fn transfer_to_subgraph<O>(
        &mut self,
        ir: &Ir<O>,
        call: OpId,
        copies: &BTreeMap<OpId, Vec<OpId>>,
    ) -> Result<(), Error> {
        self.outline(ir, call, copies, true)
    }

    /// As [`transfer_to_subgraph`](Self::transfer_to_subgraph), but the group keeps its constraints too.
    pub fn copy_to_subgraph<O>(
        &mut self,
        ir: &Ir<O>,
        call: OpId,
        copies: &BTreeMap<OpId, Vec<OpId>>,
    ) -> Result<(), Error> {
        self.outline(ir, call, copies, false)
    }

    /// Checks that one op could stand for `group`: no other op has to run between two of its ops.
    /// Ask this before fusing or outlining them.
    pub fn check_group<O>(&mut self, graph: &Graph<O>, group: &[OpId]) -> Result<(), Error> {
        group.iter().try_for_each(|&op| graph.node(op).map(drop))?;
        self.verify(graph)?;
        let check = &self.checks[&graph.id()];
        let highest = group.iter().map(|&op| check.rank(op)).max();
        // Each op that the group leads to, with the op that it was reached from.
        let mut reached: FxHashMap<_, _> = group.iter().map(|&op| (op, None)).collect();
        let mut open = group.to_vec();
        while let Some(op) = open.pop() {
            for next in self.edges.successors(graph, op).filter(|&next| Some(check.rank(next)) <= highest) {
                match reached.get(&next) {
                    Some(None) if reached[&op].is_some() => {
                        let mut path: Vec<_> = successors(Some(op), |step| reached[step]).collect();
                        path.reverse();
                        path.push(next);
                        return Err(Error::Interleaved(path));
                    }
                    Some(_) => {}
                    None => {
                        reached.insert(next, Some(op));
                        open.push(next);
                    }
                }
            }
        }
        Ok(())
    }

    fn copies<O>(&self, graph: &Graph<O>, old: OpId, new: &[OpId]) -> Result<Vec<Constraint>, Error> {
        check_belonged(old, graph.id())?;
        let (originals, mut copies) = (self.edges.of(old), Vec::new());
        for &heir in new {
            graph.node(heir)?;
            let rename = |op| if op == old { heir } else { op };
            copies.extend(originals.iter().filter_map(|original| renamed(original, rename)));
        }
        Ok(copies)
    }

    fn replace<O>(&mut self, graph: &Graph<O>, old: OpId, heirs: Vec<Constraint>) -> Result<(), Error> {
        self.atomically(|edit| {
            edit.remove_op(old);
            edit.add(graph, heirs)
        })
    }

    fn outline<O>(
        &mut self,
        ir: &Ir<O>,
        call: OpId,
        copies: &BTreeMap<OpId, Vec<OpId>>,
        remove_old: bool,
    ) -> Result<(), Error> {
        let graph = ir.graph(call.graph())?;
        graph.node(call)?;
        copies.keys().try_for_each(|&op| check_belonged(op, graph.id()))?;
        for &copy in copies.values().flatten() {
            ir.graph(copy.graph())?.node(copy)?;
            if copy.graph() == graph.id() {
                return Err(Error::NotInSubgraph(copy));
            }
        }
        let present: Vec<_> = copies.keys().copied().filter(|&op| graph.node(op).is_ok()).collect();
        self.check_group(graph, &present)?;

        let mut heirs = BTreeMap::<GraphId, Vec<Constraint>>::new();
        let to_call = |op| if copies.contains_key(&op) { call } else { op };
        for &op in copies.keys() {
            let outer = self.edges.of(op).into_iter().filter_map(|original| renamed(&original, to_call));
            for heir in outer.chain(self.inner_copies(op, copies)) {
                heirs.entry(heir.before.graph()).or_default().push(heir);
            }
        }
        self.atomically(|edit| {
            if remove_old {
                copies.keys().for_each(|&op| edit.remove_op(op));
            }
            heirs.into_iter().try_for_each(|(graph, heirs)| edit.add(ir.graph(graph)?, heirs))
        })
    }

    /// The constraints from the copies of `op` to the copies of the ops that follow it in its group.
    fn inner_copies(&self, op: OpId, copies: &BTreeMap<OpId, Vec<OpId>>) -> Vec<Constraint> {
        let mut inner = Vec::new();
        for &before in &copies[&op] {
            let (mut open, mut seen) = (vec![(op, true)], BTreeSet::new());
            while let Some((from, tied_so_far)) = open.pop() {
                for step in self.edges.leaving(from) {
                    let Some(next_copies) = copies.get(&step.after) else { continue };
                    let tied = tied_so_far && step.tied;
                    let mut beside =
                        next_copies.iter().filter(|copy| copy.graph() == before.graph()).peekable();
                    if beside.peek().is_none() && seen.insert((step.after, tied)) {
                        open.push((step.after, tied));
                    }
                    let others = beside.filter(|&&after| after != before);
                    inner.extend(others.map(|&after| Constraint { before, after, tied }));
                }
            }
        }
        inner
    }
}

/// Refuses an op of another graph, but not one that has left this graph.
fn check_belonged(op: OpId, graph: GraphId) -> Result<(), Error> {
    if op.graph() == graph { Ok(()) } else { Err(ir_core::Error::NoSuchOp(op).into()) }
}

/// The constraint between other ops, unless both ends become the same.
fn renamed(original: &Constraint, rename: impl Fn(OpId) -> OpId) -> Option<Constraint> {
    let (before, after) = (rename(original.before), rename(original.after));
    (before != after).then_some(Constraint { before, after, tied: original.tied })
}
