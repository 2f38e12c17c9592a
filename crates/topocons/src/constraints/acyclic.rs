//! Keeps one graph's data edges and constraints free of cycles while both change.

use std::collections::BTreeSet;
use std::mem::take;

use ir_core::{Graph, OpId, Ranking, Revision};

use super::edges::Edges;
use crate::Error;

#[derive(Clone, Default)]
pub(super) struct CycleCheck {
    /// Rises along every edge that the graph had at `seen`, except perhaps those at `doubted` ops.
    ranking: Ranking,
    /// `None` until the ops are first ranked.
    seen: Option<Revision>,
    /// Ops with a lower index have a rank.
    placed: usize,
    doubted: Vec<OpId>,
    /// While catching up, the edges that searches must not follow yet.
    unranked: BTreeSet<(OpId, OpId)>,
}

impl CycleCheck {
    pub(super) fn rank(&self, op: OpId) -> i128 {
        self.ranking.rank(op)
    }

    /// Notes that `op` got an edge that was not admitted.
    pub(super) fn doubt(&mut self, op: OpId) {
        self.doubted.push(op);
    }

    /// Ranks every edge that is not ranked yet.
    pub(super) fn catch_up<O>(&mut self, graph: &Graph<O>, edges: &Edges) -> Result<(), Error> {
        let mut edited = match self.seen.and_then(|revision| graph.edited_since(revision)) {
            Some(edited) => edited.filter(|&op| graph.node(op).is_ok()).collect(),
            None => {
                *self = Self::default();
                graph.topological_order()
            }
        };
        for &op in edited.iter().filter(|op| op.index() >= self.placed) {
            self.ranking.place(op, edges.predecessors(graph, op));
        }
        (self.seen, self.placed) = (Some(graph.revision()), graph.op_bound());

        edited.extend(self.doubted.drain(..).filter(|&op| graph.node(op).is_ok()));
        edited.sort_unstable();
        edited.dedup();
        for op in edited {
            let entering = edges.predecessors(graph, op).map(|before| (before, op));
            let around = entering.chain(edges.successors(graph, op).map(|after| (op, after)));
            let ranking = &self.ranking;
            self.unranked.extend(around.filter(|&(from, to)| ranking.rank(from) >= ranking.rank(to)));
        }

        while let Some(&(before, after)) = self.unranked.first() {
            if let Err(cycle) = self.admit(graph, edges, before, after) {
                self.doubted = take(&mut self.unranked).into_iter().map(|(_, after)| after).collect();
                return Err(cycle);
            }
            self.unranked.pop_first();
        }
        Ok(())
    }

    /// Makes room for an edge, or finds the cycle that it would close.
    pub(super) fn admit<O>(
        &mut self,
        graph: &Graph<O>,
        edges: &Edges,
        before: OpId,
        after: OpId,
    ) -> Result<(), Error> {
        if graph.node(before).is_err() || graph.node(after).is_err() {
            return Ok(());
        }
        let unranked = &self.unranked;
        let ranked = move |before, after| !unranked.contains(&(before, after));
        let predecessors = |op| edges.predecessors(graph, op).filter(move |&other| ranked(other, op));
        let successors = |op| edges.successors(graph, op).filter(move |&other| ranked(op, other));
        self.ranking.admit(before, after, predecessors, successors).map_err(Error::Cycle)
    }
}
