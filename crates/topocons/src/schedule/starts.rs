//! Orders to start a search from, each found in one pass.

use std::cmp::Reverse;
use std::mem::replace;

use super::dag::{Dag, Op, Side, steps_of};
use super::timeline::Timeline;

/// Depth-first orders, forwards and backwards, that differ in which branch of a join goes first.
pub(super) fn candidates(timeline: &Timeline) -> Vec<Vec<Op>> {
    let mut orders = Vec::new();
    for side in [Side::Earlier, Side::Later] {
        let branches = Branch::measure(timeline, side);
        let of = |op: Op| branches[op as usize];
        orders.push(depth_first(timeline.dag, side, |op| Reverse(of(op).depth)));
        orders.push(depth_first(timeline.dag, side, |op| Reverse(of(op).need - of(op).result)));
    }
    orders.extend(eager_beside_trunk(timeline.dag, &orders[0]));
    orders
}

/// Keeps to a depth-first order as far as its first sink, but runs all other ops as soon as they are
/// ready. That suits side branches that release memory, such as the gradients of weights.
fn eager_beside_trunk(dag: &Dag, order: &[Op]) -> Option<Vec<Op>> {
    let steps = steps_of(order);
    let sinks = &dag.neighbours(Side::Earlier)[dag.marker(Side::Later)];
    let trunk_end = sinks.iter().map(|&sink| steps[sink as usize]).min().filter(|_| sinks.len() > 1)?;
    dag.order_by_key(|op| (steps[op as usize] <= trunk_end, steps[op as usize])).ok()
}

/// Runs each op only when one that follows it is called for, and finishes one branch before the next.
/// Branches are taken in ascending order of `key`. With [`Side::Later`], time runs backwards.
fn depth_first<K: Ord>(dag: &Dag, side: Side, key: impl Fn(Op) -> K) -> Vec<Op> {
    let needs = dag.neighbours(side).sorted_by_key(key);
    let (mut order, mut seen) = (Vec::with_capacity(dag.op_count()), vec![false; dag.op_count()]);
    let root = dag.marker(side.opposite());
    let mut path = vec![(root, needs[root].iter())];
    while let Some((op, rest)) = path.last_mut() {
        match rest.find(|&&next| !replace(&mut seen[next as usize], true)) {
            Some(&next) => path.push((next, needs[next].iter())),
            None => {
                order.push(*op);
                path.pop();
            }
        }
    }
    if side == Side::Later {
        order.reverse();
    }
    order
}

/// An op with all that it needs, measured as if no part of that were shared.
#[derive(Clone, Copy, Default)]
struct Branch {
    depth: u32,
    /// Its peak. On a tree, taking branches by falling `need - result` is the best depth-first order.
    need: i64,
    /// The bytes that it leaves live.
    result: i64,
}

impl Branch {
    fn measure(timeline: &Timeline, side: Side) -> Vec<Self> {
        let dag = timeline.dag;
        let mut branches = vec![Self::default(); dag.op_count()];
        for (buffer, bytes) in (0..).zip(&dag.bytes) {
            let span = timeline.span(buffer);
            if span[0] != span[1] {
                branches[timeline.order()[span[side as usize]] as usize].result += bytes;
            }
        }

        let (mut order, mut parts) = (timeline.order().to_vec(), Vec::new());
        if side == Side::Later {
            order.reverse();
        }
        for op in order {
            parts.clear();
            parts.extend(dag.neighbours(side)[op].iter().map(|&part| branches[part as usize]));
            parts.sort_by_key(|part| part.result - part.need);
            let branch = &mut branches[op as usize];
            branch.need = dag.footprint(op);
            let mut held = 0;
            for part in &parts {
                branch.depth = branch.depth.max(part.depth + 1);
                branch.need = branch.need.max(part.need.saturating_add(held));
                held += part.result;
            }
        }
        branches
    }
}
