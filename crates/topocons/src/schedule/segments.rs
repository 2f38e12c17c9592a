//! Cuts a problem at its bottlenecks: the ops that every other op must precede or follow.
//! What runs between two of them changes no live bytes elsewhere.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::dag::{Dag, Op, Side};
use super::timeline::Timeline;

/// The steps of the bottlenecks, which are the same in every order. The markers are among them.
pub(super) fn bottlenecks(timeline: &Timeline) -> Vec<usize> {
    // An op follows all before it exactly if each of those has a successor no later than it.
    let count = timeline.order().len();
    let mut follows_all = vec![false; count];
    let mut reach = 0;
    for (step, follows) in follows_all.iter_mut().enumerate() {
        *follows = reach <= step;
        reach = reach.max(timeline.slack(step, Side::Later) + 1);
    }
    let (mut found, mut reach) = (Vec::new(), count);
    for step in (0..count).rev() {
        if reach > step && follows_all[step] {
            found.push(step);
        }
        reach = reach.min(timeline.slack(step, Side::Earlier));
    }
    found.reverse();
    found
}

/// The problem between two bottlenecks, which become its markers. Its op `i` is the `i`th of `steps`.
pub(super) fn extract(timeline: &Timeline, steps: RangeInclusive<usize>) -> Dag {
    let (dag, (first, last)) = (timeline.dag, steps.clone().into_inner());
    let (local, end) = (|op: Op| (timeline.step(op) - first) as Op, (last - first) as Op);
    let (mut edges, mut bytes, mut touches) = (Vec::new(), Vec::new(), Vec::new());
    let mut numbers = FxHashMap::default();
    let mut passing = timeline.carried_past(first);
    for &op in &timeline.order()[first + 1..last] {
        let inside = dag.neighbours(Side::Later)[op].iter().filter(|&&next| timeline.step(next) < last);
        edges.extend(inside.map(|&next| (local(op), local(next))));
        for &buffer in &dag.touched[op] {
            let number = *numbers.entry(buffer).or_insert_with(|| {
                let (number, [born, dies]) = (bytes.len() as u32, timeline.span(buffer));
                bytes.push(dag.bytes[buffer as usize]);
                if born <= first {
                    passing -= dag.bytes[buffer as usize];
                    touches.push((number, 0));
                }
                if dies >= last {
                    touches.push((number, end));
                }
                number
            });
            touches.push((number, local(op)));
        }
    }
    if passing > 0 {
        touches.extend([(bytes.len() as u32, 0), (bytes.len() as u32, end)]);
        bytes.push(passing);
    }

    // Glue at a bottleneck needs no care: the op on its other side is a bottleneck too.
    let mut segment = Dag::new(steps.count(), [0, end], edges, bytes, &touches);
    for &op in &timeline.order()[first + 1..last] {
        segment.glued[local(op) as usize] = dag.glued[op as usize].map(local);
    }
    segment
}
