//! Simulated annealing on a soft maximum of the live bytes.
//!
//! A step weighs two to the power of its live bytes over a softness, and a move is judged by the
//! weights of the steps that it changes. While the softness is high that shortens all lifetimes; as
//! it falls, only the highest steps count.

use std::ops::Range;

use fastrand::Rng;

use super::dag::Side;
use super::polish::chain_length;
use super::timeline::{Change, Timeline};

/// The first and last softness and temperature, as powers of two times the size of a typical buffer.
const SOFTNESS: [f64; 2] = [4.0, -2.0];
const TEMPERATURE: [f64; 2] = [0.0, -5.5];
/// The least number of times that the weights are worked out anew.
const STAGES: i64 = 64;
/// The share of moves that aim at a step by its weight, and not at any step alike.
const FOCUS: f64 = 0.6;

/// Uses up `work` on lowering the peak of `best`, unless it gets down to `goal` first.
pub(super) fn anneal(best: &mut Timeline, goal: i64, rng: &mut Rng, work: &mut i64) {
    let (dag, total) = (best.dag, *work);
    let mut current = Timeline::new(dag, best.order().to_vec());
    let mut sizes = dag.bytes.clone();
    let typical = *sizes.select_nth_unstable(dag.bytes.len() / 2).1 as f64;
    let (mut lowest, mut peak) = (best.peak(), best.peak());
    while *work > 0 && lowest > goal {
        let progress = 1.0 - *work as f64 / total as f64;
        let now = |[first, last]: [f64; 2]| typical * exp2(first + (last - first) * progress);
        let stage = Stage { peak, sharpness: 1.0 / now(SOFTNESS), temperature: now(TEMPERATURE) };
        let pause = *work - (total / STAGES).clamp(10 * dag.op_count() as i64, 100 * dag.op_count() as i64);
        stage.run(&mut current, rng, work, pause.max(0));
        peak = current.peak();
        if peak < lowest {
            (*best, lowest) = (Timeline::new(dag, current.order().to_vec()), peak);
            *work -= dag.size() as i64;
        }
    }
}

struct Stage {
    peak: i64,
    sharpness: f64,
    temperature: f64,
}

impl Stage {
    fn weight(&self, live: i64) -> f64 {
        exp2((live - self.peak) as f64 * self.sharpness)
    }

    /// Tries moves until `work` is down to `pause`.
    fn run(&self, timeline: &mut Timeline, rng: &mut Rng, work: &mut i64, pause: i64) {
        let (inner, mut total) = (&timeline.live()[1..timeline.live().len() - 1], 0.0);
        let mut running_totals = Vec::with_capacity(inner.len());
        for &live in inner {
            total += self.weight(live);
            running_totals.push(total);
        }
        *work -= 2 * inner.len() as i64;
        while *work > pause {
            *work -= 30;
            let spot = if rng.f64() < FOCUS {
                let mark = rng.f64() * total;
                running_totals.partition_point(|&so_far| so_far < mark)
            } else {
                up_to(rng, running_totals.len() - 1)
            };
            if let Some((block, target)) = propose(timeline, 1 + spot, rng) {
                timeline.shift(block, target, work, |change| self.accepts(change, rng));
            }
        }
    }

    fn accepts(&self, Change { old, new }: Change, rng: &mut Rng) -> bool {
        let (mut rise, mut top) = (0.0, 0);
        for (&old, &new) in old.iter().zip(new) {
            rise += self.weight(new) - self.weight(old);
            top = top.max(old);
        }
        // Measured against the highest step nearby, or steps far below the peak would drift freely.
        rise <= 0.0 || rng.f64() < exp2(-rise / (self.weight(top) * self.sharpness * self.temperature))
    }
}

/// A block of steps and a step to move it to, so as to change what is live at `spot`.
fn propose(timeline: &Timeline, spot: usize, rng: &mut Rng) -> Option<(Range<usize>, usize)> {
    let (dag, last) = (timeline.dag, timeline.order().len() - 2);
    let towards = |step: usize, side: Side, distance: usize| match side {
        Side::Earlier => step.saturating_sub(distance).max(1),
        Side::Later => (step + distance).min(last),
    };
    let side = if rng.bool() { Side::Earlier } else { Side::Later };
    let nearby = towards(spot, side.opposite(), any_scale(rng, last) - 1);
    let (step, target) = match rng.u32(..10) {
        // As far as it can go alone, or part of the way.
        0 => (nearby, timeline.slack(nearby, side)),
        1..4 => {
            let room = timeline.slack(nearby, side).abs_diff(nearby);
            (nearby, towards(nearby, side, any_scale(rng, room)))
        }
        // Next to an op that it shares a buffer with.
        4..7 => {
            let buffer = pick(rng, &dag.touched[timeline.order()[nearby]])?;
            let other = timeline.step(pick(rng, &dag.users[buffer])?);
            (nearby, if other < nearby { other + 1 } else { nearby.max(other - 1) })
        }
        _ => (spot, towards(spot, side, any_scale(rng, last))),
    };
    if target == step {
        return None;
    }
    let behind = if target < step { Side::Later } else { Side::Earlier };
    let followers = match rng.u32(..10) {
        0..3 => up_to(rng, chain_length(timeline, step, behind) - 1),
        3..5 => any_scale(rng, 4 * step.abs_diff(target)) - 1,
        _ => 0,
    };
    let far = towards(step, behind, followers);
    Some((step.min(far)..step.max(far) + 1, target))
}

/// A number from 1 to `most`, as likely to lie in one octave as in another. Zero if `most` is.
fn any_scale(rng: &mut Rng, most: usize) -> usize {
    let Some(octaves) = most.checked_ilog2() else { return 0 };
    let low = 1 << rng.u32(..=octaves);
    low + up_to(rng, (most - low).min(low - 1))
}

/// Drawn as a `u32`, so that the width of `usize` does not change the sequence.
fn up_to(rng: &mut Rng, most: usize) -> usize {
    rng.u32(..=most as u32) as usize
}

fn pick(rng: &mut Rng, items: &[u32]) -> Option<u32> {
    Some(items[up_to(rng, items.len().checked_sub(1)?)])
}

/// Powers of two, joined by straight lines: cheap, convex, and the same on every machine.
fn exp2(x: f64) -> f64 {
    f64::from_bits(((x.clamp(-900.0, 900.0) + 1023.0) * (1_u64 << 52) as f64) as i64 as u64)
}
