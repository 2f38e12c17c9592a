//! The form of a problem that the searches work on.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::lists::Lists;

pub(super) type Op = u32;

/// A direction in time. The problem reads the same backwards, so most code serves both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Earlier,
    Later,
}

impl Side {
    pub(super) fn opposite(self) -> Self {
        if self == Self::Earlier { Self::Later } else { Self::Earlier }
    }
}

/// Ops with edges and buffers. Every op lies between a start marker and an end marker, so a buffer
/// that is live at the start or the end is one that a marker touches.
pub(super) struct Dag {
    markers: [Op; 2],
    neighbours: [Lists; 2],
    /// The size of each buffer.
    pub(super) bytes: Vec<i64>,
    /// The ops that touch each buffer.
    pub(super) users: Lists,
    /// The buffers that each op touches.
    pub(super) touched: Lists,
    /// The op that must run right after each op, if any. Other edges enter a run of glued ops only
    /// at its first, and leave only from its last.
    pub(super) glued: Vec<Option<Op>>,
}

impl Dag {
    pub(super) fn new(
        count: usize,
        markers @ [start, end]: [Op; 2],
        mut edges: Vec<(Op, Op)>,
        bytes: Vec<i64>,
        touches: &[(u32, Op)],
    ) -> Self {
        let (mut entered, mut left) = (vec![false; count], vec![false; count]);
        entered[end as usize] = count > 2;
        for &(before, after) in &edges {
            (left[before as usize], entered[after as usize]) = (true, true);
        }
        let ops = 0..count as Op;
        edges.extend(ops.clone().filter(|&op| op != start && !entered[op as usize]).map(|op| (start, op)));
        edges.extend(ops.filter(|&op| op != start && op != end && !left[op as usize]).map(|op| (op, end)));
        let flip = |&(a, b): &(u32, u32)| (b, a);
        Self {
            markers,
            neighbours: [Lists::new(count, edges.iter().map(flip)), Lists::new(count, edges.iter().copied())],
            users: Lists::new(bytes.len(), touches.iter().copied()),
            touched: Lists::new(count, touches.iter().map(flip)),
            bytes,
            glued: vec![None; count],
        }
    }

    /// The same ops and buffers with other edges.
    pub(super) fn with_edges(&self, edges: Vec<(Op, Op)>) -> Self {
        let touches: Vec<_> = self.users.pairs().collect();
        Self::new(self.op_count(), self.markers, edges, self.bytes.clone(), &touches)
    }

    pub(super) fn op_count(&self) -> usize {
        self.glued.len()
    }

    /// The work of one pass over everything.
    pub(super) fn size(&self) -> usize {
        self.op_count() + self.neighbours[0].item_count() + self.users.item_count()
    }

    /// The bytes that `op` touches.
    pub(super) fn footprint(&self, op: Op) -> i64 {
        self.touched[op].iter().map(|&buffer| self.bytes[buffer as usize]).sum()
    }

    pub(super) fn largest_footprint(&self) -> i64 {
        (0..self.op_count() as Op).map(|op| self.footprint(op)).max().unwrap_or(0)
    }

    pub(super) fn marker(&self, side: Side) -> Op {
        self.markers[side as usize]
    }

    /// Each op's predecessors, or its successors.
    pub(super) fn neighbours(&self, side: Side) -> &Lists {
        &self.neighbours[side as usize]
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = (Op, Op)> {
        self.neighbours(Side::Later).pairs()
    }

    /// For each op, how many predecessors it has.
    pub(super) fn waiting(&self) -> Vec<u32> {
        (0..self.op_count() as Op).map(|op| self.neighbours(Side::Earlier)[op].len() as u32).collect()
    }

    /// Runs the ready op with the least key, again and again. The error is a cycle.
    pub(super) fn order_by_key<K: Ord>(&self, key: impl Fn(Op) -> K) -> Result<Vec<Op>, Vec<Op>> {
        let (mut waiting, mut order) = (self.waiting(), Vec::with_capacity(self.op_count()));
        let entry = |op| Reverse((key(op), op));
        let mut ready = BinaryHeap::from([entry(self.marker(Side::Earlier))]);
        let mut forced = None;
        while let Some(op) = forced.or_else(|| ready.pop().map(|Reverse((_, op))| op)) {
            order.push(op);
            forced = self.glued[op as usize];
            for &next in &self.neighbours(Side::Later)[op] {
                waiting[next as usize] -= 1;
                if waiting[next as usize] == 0 && forced.is_none() {
                    ready.push(entry(next));
                }
            }
        }
        if order.len() == self.op_count() { Ok(order) } else { Err(self.cycle(&waiting)) }
    }

    /// An op that still waits does so for another that waits, so walking back must come round.
    fn cycle(&self, waiting: &[u32]) -> Vec<Op> {
        let waits = |op: &Op| waiting[*op as usize] > 0;
        let (mut walk, mut visited_at) = (Vec::new(), vec![None; self.op_count()]);
        let mut next = (0..self.op_count() as Op).find(waits);
        while let Some(op) = next {
            if let Some(step) = visited_at[op as usize].replace(walk.len()) {
                walk.drain(..step);
                walk[1..].reverse();
                break;
            }
            walk.push(op);
            next = self.neighbours(Side::Earlier)[op].iter().copied().find(waits);
        }
        walk
    }
}

/// The step at which each op of `order` runs.
pub(super) fn steps_of(order: &[Op]) -> Vec<u32> {
    let mut steps = vec![0; order.len()];
    (0..).zip(order).for_each(|(step, &op)| steps[op as usize] = step);
    steps
}
