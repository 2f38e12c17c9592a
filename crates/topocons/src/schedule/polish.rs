//! Shortens lifetimes and brings consumers to their producers, without raising the peak.

use super::dag::Side;
use super::timeline::{Change, Timeline};

/// Moves ops, alone or with the chain that they end, up against their nearest neighbour wherever
/// that lowers the sum of live bytes over all steps and keeps each step within `cap`.
pub(super) fn polish(timeline: &mut Timeline, cap: i64, work: &mut i64) {
    let total = |live: &[i64]| live.iter().map(|&bytes| i128::from(bytes)).sum::<i128>();
    let mut improved = true;
    while improved {
        improved = false;
        for side in [Side::Earlier, Side::Later] {
            let mut ops = timeline.order()[1..timeline.order().len() - 1].to_vec();
            if side == Side::Later {
                ops.reverse();
            }
            *work -= ops.len() as i64;
            for op in ops {
                let step = timeline.step(op);
                let target = timeline.slack(step, side);
                if *work < 0 {
                    return;
                }
                if target == step {
                    continue;
                }
                // Between equals, only a move to a producer stands: its result is still in cache.
                let to_producer = side == Side::Earlier && target > 1 && !is_chained(timeline, target);
                let length = chain_length(timeline, step, side.opposite());
                for length in [1, length].into_iter().take(length) {
                    let start = if side == Side::Earlier { step } else { step + 1 - length };
                    let moved = timeline.shift(start..start + length, target, work, |Change { old, new }| {
                        let gain = total(old) - total(new);
                        let stands =
                            (gain > 0 || (gain == 0 && to_producer)) && new.iter().all(|&live| live <= cap);
                        improved |= stands && gain > 0;
                        stands
                    });
                    if moved.is_some() {
                        break;
                    }
                }
            }
        }
    }
}

/// Whether the op at `step` follows one of its predecessors at once.
fn is_chained(timeline: &Timeline, step: usize) -> bool {
    timeline.slack(step, Side::Earlier) == step
}

/// How many ops from `step` towards `side` each run right beside a neighbour in the graph.
pub(super) fn chain_length(timeline: &Timeline, step: usize, side: Side) -> usize {
    const LONGEST: usize = 16;
    let (last, chained) = (timeline.order().len() - 1, |step: &usize| is_chained(timeline, *step));
    1 + match side {
        Side::Earlier => (2..=step).rev().take(LONGEST).take_while(chained).count(),
        Side::Later => (step + 1..last).take(LONGEST).take_while(chained).count(),
    }
}
