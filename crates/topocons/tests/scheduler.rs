//! The scheduler against brute force on tiny problems, and against known answers on large ones.

mod common;

use common::config;
use fastrand::Rng;
use ir_core::Placement;
use proptest::prelude::*;
use topocons::{Error, Lifetime, Options, Problem, Schedule};

/// A problem in a form that is easy to check.
#[derive(Clone, Debug, Default)]
struct Case {
    ops: usize,
    edges: Vec<(usize, usize)>,
    ties: Vec<(usize, usize)>,
    buffers: Vec<(u64, Vec<usize>, Lifetime)>,
    placements: Vec<Placement>,
    priorities: Vec<f32>,
}

impl Case {
    /// Edges ascend in a hidden order, and reach at most `reach` places in it.
    fn random(rng: &mut Rng, ops: usize, reach: usize) -> Self {
        let mut hidden: Vec<_> = (0..ops).collect();
        rng.shuffle(&mut hidden);
        let mut case = Self { ops, ..Self::default() };
        for first in 0..ops {
            let near = &hidden[first + 1..ops.min(first + 1 + reach)];
            let mut users: Vec<_> = (0..rng.usize(..3)).filter_map(|_| rng.choice(near).copied()).collect();
            if rng.u8(..5) > 0 {
                case.edges.extend(users.iter().map(|&user| (hidden[first], user)));
            }
            users.push(hidden[first]);
            let rare = [Lifetime::INPUT, Lifetime::OUTPUT, Lifetime::ALWAYS];
            let lifetime = rare.get(rng.usize(..20)).copied().unwrap_or(Lifetime::TEMPORARY);
            case.buffers.push((rng.u64(..100), users, lifetime));
        }
        case
    }

    fn with_ties(mut self, rng: &mut Rng, count: usize) -> Self {
        let order = self.solve(0).unwrap().order;
        let pairs = (0..count).map(|_| (rng.usize(..self.ops), rng.usize(..self.ops)));
        self.ties = pairs.filter(|(a, b)| a != b).map(|(a, b)| (order[a.min(b)], order[a.max(b)])).collect();
        self
    }

    fn with_priorities(mut self, rng: &mut Rng) -> Self {
        let levels = [-1.0, -0.0, 0.0, 0.0, 0.0, 2.5, f32::INFINITY];
        self.priorities = (0..self.ops).map(|_| levels[rng.usize(..levels.len())]).collect();
        self
    }

    fn with_placements(mut self, rng: &mut Rng) -> Self {
        let placement = |_| match rng.u8(..6) {
            0 => Placement::default().with_execution_phase(rng.u32(..3)),
            1 => Placement::default().with_pipeline_stage(rng.u32(..3)),
            2 => Placement::default().with_pipeline_stage(rng.u32(..2)).with_execution_phase(rng.u32(..2)),
            _ => Placement::default(),
        };
        self.placements = (0..self.ops).map(placement).collect();
        self
    }

    /// Adds an op that makes one buffer, whose number is the op's.
    fn op(&mut self, bytes: u64, reads: &[usize]) -> usize {
        for &source in reads {
            self.edges.push((source, self.ops));
            self.buffers[source].1.push(self.ops);
        }
        self.buffers.push((bytes, vec![self.ops], Lifetime::TEMPORARY));
        self.ops += 1;
        self.ops - 1
    }

    fn solve(&self, work_limit: u64) -> Result<Schedule, Error> {
        let mut problem = Problem::new(self.ops)?;
        self.edges.iter().try_for_each(|&(a, b)| problem.add_edge(a, b))?;
        self.ties.iter().try_for_each(|&(a, b)| problem.add_tie(a, b))?;
        self.buffers
            .iter()
            .try_for_each(|(bytes, ops, life)| problem.add_buffer(*bytes, ops.clone(), *life))?;
        self.placements.iter().enumerate().try_for_each(|(op, &at)| problem.set_placement(op, at))?;
        self.priorities.iter().enumerate().try_for_each(|(op, &level)| problem.set_priority(op, level))?;
        problem.solve(&Options::with_work_limit(work_limit))
    }

    fn must_precede(&self, a: usize, b: usize) -> bool {
        let lower = |level: fn(&Placement) -> Option<u32>| {
            let of = |op: usize| self.placements.get(op).and_then(level);
            of(a).zip(of(b)).is_some_and(|(a, b)| a < b)
        };
        let joined = self.edges.contains(&(a, b)) || self.ties.contains(&(a, b));
        joined || lower(|at| at.execution_phase) || lower(|at| at.pipeline_stage)
    }

    /// The ops that may run after `done`.
    fn choices(&self, done: &[usize]) -> Vec<usize> {
        let left: Vec<_> = (0..self.ops).filter(|op| !done.contains(op)).collect();
        let ready: Vec<_> =
            left.iter().filter(|&&b| !left.iter().any(|&a| self.must_precede(a, b))).collect();
        let priority = |op: usize| self.priorities.get(op).copied().unwrap_or(0.0);
        ready
            .iter()
            .map(|&&op| op)
            .filter(|&op| ready.iter().all(|&&o| priority(o) <= priority(op)))
            .collect()
    }

    fn all_orders(&self) -> Vec<Vec<usize>> {
        let extend = |done: &Vec<usize>| -> Vec<_> {
            self.choices(done).into_iter().map(|op| [&done[..], &[op]].concat()).collect()
        };
        (0..self.ops).fold(vec![Vec::new()], |orders, _| orders.iter().flat_map(extend).collect())
    }

    fn peak(&self, order: &[usize]) -> u64 {
        let mut live = vec![0; self.ops + 2];
        for (bytes, ops, lifetime) in &self.buffers {
            let mut steps: Vec<_> = ops.iter().map(|&op| step(order, op) + 1).collect();
            steps.extend(lifetime.from_start.then_some(0));
            steps.extend(lifetime.to_end.then_some(self.ops + 1));
            steps.sort_unstable();
            live[steps[0]..=steps[steps.len() - 1]].iter_mut().for_each(|live| *live += bytes);
        }
        live.into_iter().max().unwrap()
    }

    fn adjacent_ties(&self, order: &[usize]) -> Vec<bool> {
        self.ties.iter().map(|&(a, b)| step(order, a) + 1 == step(order, b)).collect()
    }

    /// Solves it, and checks all that can be checked without knowing the best order.
    fn checked(&self, work_limit: u64) -> Schedule {
        let found = self.solve(work_limit).unwrap();
        assert_eq!(found.order.len(), self.ops);
        for (step, op) in found.order.iter().enumerate() {
            assert!(self.choices(&found.order[..step]).contains(op), "{found:?} runs {op} out of turn");
        }
        assert_eq!(found.peak_bytes, self.peak(&found.order));
        assert!(found.lower_bound <= found.peak_bytes);
        assert_eq!(found.proven_best, found.lower_bound == found.peak_bytes);
        found
    }

    fn least_peak<'a>(&self, orders: impl IntoIterator<Item = &'a Vec<usize>>) -> u64 {
        orders.into_iter().map(|order| self.peak(order)).min().unwrap()
    }
}

fn step(order: &[usize], op: usize) -> usize {
    order.iter().position(|&other| other == op).unwrap()
}

const AMPLE: u64 = 50_000_000;

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn tiny_problems_get_the_best_order(seed: u64, ops in 0..8_usize, ranked: bool, placed: bool) {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, ops, 4);
        let case = if ranked { case.with_priorities(rng) } else { case };
        let case = if placed { case.with_placements(rng) } else { case };
        let orders = case.all_orders();
        if let Err(Error::Unschedulable(cycle)) = case.solve(AMPLE) {
            prop_assert!(orders.is_empty() && !cycle.is_empty());
            prop_assert!((0..cycle.len()).all(|i| case.must_precede(cycle[i], cycle[(i + 1) % cycle.len()])));
        } else {
            let (found, least) = (case.checked(AMPLE), case.least_peak(&orders));
            prop_assert_eq!((found.peak_bytes, found.proven_best), (least, true));
            for scant in [0, 300, 3000, 30_000] {
                prop_assert!(case.checked(scant).lower_bound <= least);
            }
        }
    }

    #[test]
    fn earlier_ties_are_adjacent_wherever_they_can_be(seed: u64, ops in 2..8_usize, ties in 1..4_usize) {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, ops, 4).with_ties(rng, ties);
        let (found, orders) = (case.checked(AMPLE), case.all_orders());
        let adjacent = case.adjacent_ties(&found.order);
        prop_assert_eq!(Some(adjacent.clone()), orders.iter().map(|order| case.adjacent_ties(order)).max());
        let least = case.least_peak(orders.iter().filter(|order| case.adjacent_ties(order) == adjacent));
        prop_assert_eq!(found.lower_bound, least);
        prop_assert!(found.proven_best || adjacent.contains(&false));
        if let [(a, b)] = case.ties[..] {
            let distance = |order: &Vec<usize>| step(order, b) - step(order, a);
            prop_assert_eq!(Some(distance(&found.order)), orders.iter().map(distance).min());
        }
    }

    #[test]
    fn priorities_hold_among_ties_and_phases(seed: u64, ops in 2..8_usize) {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, ops, 4).with_ties(rng, 2).with_priorities(rng).with_placements(rng);
        let orders = case.all_orders();
        prop_assert_eq!(case.solve(AMPLE).is_err(), orders.is_empty());
        if !orders.is_empty() {
            let found = case.checked(AMPLE);
            let alike = |order: &&Vec<usize>| case.adjacent_ties(order) == case.adjacent_ties(&found.order);
            prop_assert!(found.lower_bound <= case.least_peak(orders.iter().filter(alike)));
        }
    }
}

proptest! {
    #![proptest_config(config(24))]

    /// These are too large to settle, so that every method gets its turn.
    #[test]
    fn a_cut_short_search_is_legal_and_repeatable(seed: u64, ties in 0..6_usize, ranked: bool) {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng, 70, 25).with_ties(rng, ties);
        let case = if ranked { case.with_priorities(rng) } else { case };
        let (unsearched, found) = (case.solve(0).unwrap(), case.checked(1_000_000));
        prop_assert_eq!(Ok(found.clone()), case.solve(1_000_000));
        if !ranked {
            prop_assert_eq!(case.adjacent_ties(&found.order), case.adjacent_ties(&unsearched.order));
        }
        if !ranked && ties == 0 {
            prop_assert!(found.peak_bytes <= unsearched.peak_bytes && unsearched.lower_bound <= found.peak_bytes);
        }
    }
}

#[test]
fn a_tie_outranks_the_peak_and_a_priority_outranks_a_tie() {
    let mut case = Case::default();
    let (wide, other) = (case.op(100, &[]), case.op(50, &[]));
    let narrow = case.op(1, &[wide]);
    case.edges.push((wide, other));
    assert_eq!(case.checked(AMPLE).order, [wide, narrow, other]);
    case.ties.push((wide, other));
    assert_eq!(case.checked(AMPLE).order, [wide, other, narrow]);
    case.priorities = vec![0.0, 0.0, 1.0];
    assert_eq!(case.checked(AMPLE).order, [wide, narrow, other]);
}

#[test]
fn a_tie_reaches_across_a_change_of_phase() {
    let phase = |phase| Placement::default().with_execution_phase(phase);
    let placements = vec![phase(0), phase(0), phase(1), phase(1)];
    let case = Case { ops: 4, ties: vec![(0, 3)], placements, ..Case::default() };
    assert_eq!(case.checked(AMPLE).order, [1, 0, 3, 2]);
}

#[test]
fn below_the_peak_consumers_still_follow_their_producers() {
    let mut case = Case::default();
    let fork = case.op(10, &[]);
    let heads = [case.op(10, &[fork]), case.op(10, &[fork])];
    let middles = heads.map(|head| case.op(10, &[head]));
    let tails = middles.map(|middle| case.op(10, &[middle]));
    case.op(1000, &tails);
    let order = case.checked(AMPLE).order;
    let follows = order.windows(2).filter(|pair| case.edges.contains(&(pair[0], pair[1])));
    assert_eq!(follows.count(), order.len() - 2, "{order:?}");
}

#[test]
fn a_deep_net_with_branches_is_proven_best_at_once() {
    let mut case = Case::default();
    let mut x = case.op(8, &[]);
    for _ in 0..10_000 {
        let wide = [40, 60, 50].map(|bytes| case.op(bytes, &[x]));
        let narrow = wide.map(|wide| case.op(2, &[wide]));
        x = case.op(8, &[x, narrow[0], narrow[1], narrow[2]]);
    }
    let found = case.solve(Options::default().work_limit).unwrap();
    assert_eq!((found.peak_bytes, found.proven_best), (8 + 60 + 2, true));
}

#[test]
fn a_balanced_tree_needs_one_result_for_each_level() {
    let mut case = Case::default();
    let mut level: Vec<_> = (0..512).map(|_| case.op(1, &[])).collect();
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| case.op(1, pair)).collect();
    }
    assert_eq!(case.solve(Options::quick().work_limit).unwrap().peak_bytes, 9 + 2);
}

#[test]
fn bad_problems_are_refused_by_cause() {
    assert_eq!(Problem::new(usize::MAX), Err(Error::TooManyOps(usize::MAX)));
    let mut problem = Problem::new(3).unwrap();
    let untouched = problem.clone();
    let missing = problem.add_edge(0, 3);
    assert!(matches!(missing, Err(Error::OutOfRange { op: 3, count: 3, .. })));
    assert_eq!(problem.add_tie(3, 0), missing);
    assert_eq!(problem.add_buffer(1, [0, 3], Lifetime::TEMPORARY), missing);
    assert_eq!(problem.add_buffer(u64::MAX, [0], Lifetime::TEMPORARY), Err(Error::TooManyBytes));
    assert_eq!(problem.set_priority(1, f32::NAN), Err(Error::BadPriority(1)));
    assert_eq!(problem, untouched);

    problem.add_edge(1, 1).unwrap();
    let refusal = problem.solve(&Options::default()).unwrap_err();
    assert_eq!(refusal.to_string(), "no order exists, because these ops form a cycle: 1 -> 1");
}

#[test]
fn a_long_cycle_is_given_in_full_and_printed_in_short() {
    let edges = (0..1000).map(|op| (op, (op + 1) % 1000)).collect();
    let refusal = Case { ops: 1000, edges, ..Case::default() }.solve(0).unwrap_err();
    assert_eq!(refusal, Error::Unschedulable((0..1000).collect()));
    assert!(refusal.to_string().contains("7 -> (985 more) -> 993"), "{refusal}");
}

#[test]
fn the_largest_sizes_and_limit_do_not_overflow() {
    let mut case = Case::random(&mut Rng::with_seed(3), 16, 8);
    let small = case.checked(AMPLE).peak_bytes;
    let scale = Problem::MAX_BYTES / case.buffers.iter().map(|buffer| buffer.0).sum::<u64>();
    case.buffers.iter_mut().for_each(|buffer| buffer.0 *= scale);
    assert_eq!(case.checked(u64::MAX).peak_bytes, small * scale);
}
