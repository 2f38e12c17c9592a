//! An order with its live bytes at each step, and moves that cost only the steps that they change.

use std::mem::{replace, take};
use std::ops::Range;

use super::dag::{Dag, Op, Side, steps_of};

pub(super) struct Timeline<'d> {
    pub(super) dag: &'d Dag,
    order: Vec<Op>,
    steps: Vec<u32>,
    /// By step.
    live: Vec<i64>,
    /// By buffer: its first and last op.
    ends: Vec<[Op; 2]>,
    /// By op: the bytes that it is the first to touch, and those that it is the last to.
    turnover: Vec<[i64; 2]>,
    trial: Trial,
}

/// The move that is being tried.
#[derive(Default)]
struct Trial {
    /// Counts moves, so that marks need no clearing.
    number: u64,
    op_marks: Vec<u64>,
    buffer_marks: Vec<u64>,
    moved: Vec<Op>,
    old_ends: Vec<(u32, [Op; 2])>,
    order: Vec<Op>,
    live: Vec<i64>,
}

/// What a move would do to the live bytes of the steps that it rearranges.
pub(super) struct Change<'t> {
    pub(super) old: &'t [i64],
    pub(super) new: &'t [i64],
}

impl<'d> Timeline<'d> {
    pub(super) fn new(dag: &'d Dag, order: Vec<Op>) -> Self {
        let steps = steps_of(&order);
        let buffers = 0..dag.bytes.len() as u32;
        let ends: Vec<_> =
            buffers.map(|buffer| ends_by(&dag.users[buffer], |op| steps[op as usize])).collect();
        let mut turnover = vec![[0; 2]; order.len()];
        for (&[first, last], bytes) in ends.iter().zip(&dag.bytes) {
            turnover[first as usize][0] += bytes;
            turnover[last as usize][1] += bytes;
        }
        let live = profile(&order, &turnover, 0).collect();
        let trial =
            Trial { op_marks: vec![0; order.len()], buffer_marks: vec![0; ends.len()], ..Trial::default() };
        Self { dag, order, steps, live, ends, turnover, trial }
    }

    pub(super) fn order(&self) -> &[Op] {
        &self.order
    }

    pub(super) fn into_order(self) -> Vec<Op> {
        self.order
    }

    pub(super) fn step(&self, op: Op) -> usize {
        self.steps[op as usize] as usize
    }

    pub(super) fn live(&self) -> &[i64] {
        &self.live
    }

    pub(super) fn peak(&self) -> i64 {
        self.live.iter().copied().max().unwrap_or(0)
    }

    /// The bytes that stay live between `step` and the next.
    pub(super) fn carried_past(&self, step: usize) -> i64 {
        self.live[step] - self.turnover[self.order[step] as usize][1]
    }

    /// The steps of a buffer's first and last op.
    pub(super) fn span(&self, buffer: u32) -> [usize; 2] {
        self.ends[buffer as usize].map(|op| self.step(op))
    }

    /// The furthest step towards `side` that the op at `step` can move to alone.
    pub(super) fn slack(&self, step: usize, side: Side) -> usize {
        let neighbours = self.dag.neighbours(side)[self.order[step]].iter().map(|&op| self.step(op));
        match side {
            Side::Earlier => neighbours.max().map_or(step, |nearest| nearest + 1),
            Side::Later => neighbours.min().map_or(step, |nearest| nearest - 1),
        }
    }

    pub(super) fn keeps_glue(&self) -> bool {
        self.order.windows(2).all(|pair| self.dag.glued[pair[0] as usize].is_none_or(|next| next == pair[1]))
    }

    /// Widens a run of steps until it parts no glued ops.
    fn whole(&self, Range { mut start, mut end }: Range<usize>) -> Range<usize> {
        while self.dag.glued[self.order[start - 1] as usize].is_some() {
            start -= 1;
        }
        while self.dag.glued[self.order[end - 1] as usize].is_some() {
            end += 1;
        }
        start..end
    }

    /// Tries moving the ops at the steps `block` as far as the step `target`, along with the ops in
    /// between that must stay ahead of them. Neither may include a marker. The move stands if
    /// `accept` agrees. Returns the steps that changed, and takes its cost out of `work`.
    pub(super) fn shift(
        &mut self,
        block: Range<usize>,
        target: usize,
        work: &mut i64,
        accept: impl FnOnce(Change) -> bool,
    ) -> Option<Range<usize>> {
        let side = if target < block.start { Side::Earlier } else { Side::Later };
        let block = self.whole(block);
        let window = self.whole(block.start.min(target)..block.end.max(target + 1));
        self.trial.number += 1;
        self.trial.moved.clear();
        for step in block {
            self.mark(self.order[step]);
        }
        let mut next = 0;
        while let Some(&op) = self.trial.moved.get(next) {
            let neighbours = &self.dag.neighbours(side)[op];
            for &neighbour in neighbours {
                if window.contains(&self.step(neighbour)) {
                    self.mark(neighbour);
                }
            }
            *work -= 4 + 2 * neighbours.len() as i64;
            next += 1;
        }
        if self.trial.moved.len() == window.len() {
            return None;
        }
        self.partition(window, side, work, accept)
    }

    /// Tries moving `ops` ahead of all the others. They must include their predecessors.
    pub(super) fn bring_forward(
        &mut self,
        ops: impl Iterator<Item = Op>,
        work: &mut i64,
        accept: impl FnOnce(Change) -> bool,
    ) -> bool {
        self.trial.number += 1;
        self.trial.moved.clear();
        ops.for_each(|op| self.mark(op));
        self.partition(0..self.order.len(), Side::Earlier, work, accept).is_some()
    }

    fn mark(&mut self, op: Op) {
        if replace(&mut self.trial.op_marks[op as usize], self.trial.number) != self.trial.number {
            self.trial.moved.push(op);
        }
    }

    /// Moves the marked ops to one side of `window`. Both they and the rest keep their order.
    fn partition(
        &mut self,
        window: Range<usize>,
        side: Side,
        work: &mut i64,
        accept: impl FnOnce(Change) -> bool,
    ) -> Option<Range<usize>> {
        let mut trial = take(&mut self.trial);
        let carried = window.start.checked_sub(1).map_or(0, |step| self.carried_past(step));
        let goes_late = |op: Op| (trial.op_marks[op as usize] == trial.number) == (side == Side::Later);

        trial.old_ends.clear();
        for &buffer in trial.moved.iter().flat_map(|&op| &self.dag.touched[op]) {
            if replace(&mut trial.buffer_marks[buffer as usize], trial.number) != trial.number {
                let users = &self.dag.users[buffer];
                let ends = ends_by(users, |op| {
                    let step = self.step(op);
                    let late = step >= window.end || (step >= window.start && goes_late(op));
                    u32::from(late) << 31 | step as u32
                });
                if ends != self.ends[buffer as usize] {
                    trial.old_ends.push((buffer, self.set_ends(buffer, ends)));
                }
                *work -= 6 + 3 * users.len() as i64;
            }
        }

        let moved = trial.moved.len();
        let mut cursors = [0, if side == Side::Earlier { moved } else { window.len() - moved }];
        trial.order.resize(window.len(), 0);
        for &op in &self.order[window.clone()] {
            let cursor = &mut cursors[usize::from(goes_late(op))];
            trial.order[*cursor] = op;
            *cursor += 1;
        }
        trial.live.clear();
        trial.live.extend(profile(&trial.order, &self.turnover, carried));
        *work -= 30 + 2 * window.len() as i64;

        let accepted = accept(Change { old: &self.live[window.clone()], new: &trial.live });
        if accepted {
            self.order[window.clone()].copy_from_slice(&trial.order);
            self.live[window.clone()].copy_from_slice(&trial.live);
            (window.start as u32..).zip(&trial.order).for_each(|(step, &op)| self.steps[op as usize] = step);
        } else {
            trial.old_ends.iter().for_each(|&(buffer, ends)| _ = self.set_ends(buffer, ends));
        }
        self.trial = trial;
        accepted.then_some(window)
    }

    fn set_ends(&mut self, buffer: u32, ends: [Op; 2]) -> [Op; 2] {
        let (bytes, old) = (self.dag.bytes[buffer as usize], replace(&mut self.ends[buffer as usize], ends));
        for end in 0..2 {
            self.turnover[old[end] as usize][end] -= bytes;
            self.turnover[ends[end] as usize][end] += bytes;
        }
        old
    }
}

/// The ops with the least and the greatest key.
fn ends_by(ops: &[Op], key: impl Fn(Op) -> u32) -> [Op; 2] {
    let keyed = ops.iter().map(|&op| u64::from(key(op)) << 32 | u64::from(op));
    let (least, greatest) = keyed.fold((u64::MAX, 0), |(least, most), op| (least.min(op), most.max(op)));
    [least as Op, greatest as Op]
}

/// The live bytes at each op of `order`, given those that were live before it.
fn profile(order: &[Op], turnover: &[[i64; 2]], mut carried: i64) -> impl Iterator<Item = i64> {
    order.iter().map(move |&op| {
        let [opened, closed] = turnover[op as usize];
        let live = carried + opened;
        carried = live - closed;
        live
    })
}
