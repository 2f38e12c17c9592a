//! Brings tied ops together.

use super::dag::{Dag, Op, Side, steps_of};

/// An order in which some ops are glued to the next.
pub(super) struct Tied<'d> {
    dag: &'d Dag,
    order: Vec<Op>,
    steps: Vec<u32>,
    glued: Vec<Option<Op>>,
    marked: Vec<bool>,
}

impl<'d> Tied<'d> {
    pub(super) fn new(dag: &'d Dag, order: Vec<Op>) -> Self {
        let marked = vec![false; order.len()];
        Self { dag, steps: steps_of(&order), order, glued: dag.glued.clone(), marked }
    }

    /// Glues `before` to `after` if nothing but markers has to run between them.
    pub(super) fn glue(&mut self, (before, after): (Op, Op), is_marker: impl Fn(Op) -> bool) -> bool {
        self.tighten((before, after));
        let span = &self.order[self.step(before)..=self.step(after)];
        let adjacent = span[1..span.len() - 1].iter().all(|&op| is_marker(op));
        if adjacent {
            span.windows(2).for_each(|pair| self.glued[pair[0] as usize] = Some(pair[1]));
        }
        adjacent
    }

    /// Clears away every op that need not run between `before` and `after`.
    pub(super) fn tighten(&mut self, (before, after): (Op, Op)) {
        if self.step(before) + 1 < self.step(after) {
            self.gather(before, after, Side::Later);
            self.gather(before, after, Side::Earlier);
        }
    }

    /// Within the span of a tie, moves one end towards `side`, with all that must stay ahead of it.
    fn gather(&mut self, before: Op, after: Op, side: Side) {
        let is_glued = |op: Op| self.glued[op as usize].is_some();
        let start =
            self.order[..self.step(before)].iter().rposition(|&op| !is_glued(op)).map_or(0, |at| at + 1);
        let end =
            self.step(after) + self.order[self.step(after)..].iter().take_while(|&&op| is_glued(op)).count();
        let mut runs: Vec<_> = self.order[start..=end].split_inclusive(|&op| !is_glued(op)).collect();
        if side == Side::Earlier {
            runs.reverse();
        }
        let pushers = self.dag.neighbours(side.opposite());
        for (index, run) in runs.into_iter().enumerate() {
            if index == 0 || run.iter().flat_map(|&op| &pushers[op]).any(|&op| self.marked[op as usize]) {
                run.iter().for_each(|&op| self.marked[op as usize] = true);
            }
        }
        self.order[start..=end].sort_by_key(|&op| self.marked[op as usize] == (side == Side::Later));
        for (step, &op) in (start as u32..).zip(&self.order[start..=end]) {
            (self.steps[op as usize], self.marked[op as usize]) = (step, false);
        }
    }

    fn step(&self, op: Op) -> usize {
        self.steps[op as usize] as usize
    }

    pub(super) fn into_order(self) -> Vec<Op> {
        self.order
    }

    /// The problem with this glue, and an order of it.
    pub(super) fn into_glued(self) -> (Dag, Vec<Op>) {
        let mut ends = vec![(0, 0); self.order.len()];
        for run in self.order.split_inclusive(|&op| self.glued[op as usize].is_none()) {
            run.iter().for_each(|&op| ends[op as usize] = (run[0], run[run.len() - 1]));
        }
        let runs_of = |(before, after): (Op, Op)| (ends[before as usize], ends[after as usize]);
        let between =
            self.dag.edges().map(runs_of).filter(|(from, to)| from != to).map(|(from, to)| (from.1, to.0));
        let within = (0..).zip(&self.glued).filter_map(|(op, &next)| Some((op, next?)));
        let mut dag = self.dag.with_edges(between.chain(within).collect());
        dag.glued = self.glued;
        (dag, self.order)
    }
}
