//! A scheduling problem with no graph behind it: numbered ops, edges and buffers.

use std::collections::BTreeMap;

use ir_core::Placement;

use super::dag::{Dag, Op};
use crate::{Error, limits};

/// When a buffer is live. In every case it is live from the first of its ops to the last, both included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Lifetime {
    /// It is live before any op runs, as an input is.
    pub from_start: bool,
    /// It is live after every op has run, as an output is.
    pub to_end: bool,
}

impl Lifetime {
    /// No longer than its ops need it: an intermediate result, or the scratch of one op.
    pub const TEMPORARY: Self = Self { from_start: false, to_end: false };
    /// From the start to its last op.
    pub const INPUT: Self = Self { from_start: true, to_end: false };
    /// From its first op to the end.
    pub const OUTPUT: Self = Self { from_start: false, to_end: true };
    /// From the start to the end.
    pub const ALWAYS: Self = Self { from_start: true, to_end: true };
}

/// Ops numbered from zero, what orders them, and the buffers that they touch.
///
/// ```
/// use topocons::{Lifetime, Options, Problem};
///
/// // Two branches, 0 -> 2 and 1 -> 3, each widen and then narrow. Op 4 joins them.
/// let mut problem = Problem::new(5)?;
/// for (producer, consumer, bytes) in [(0, 2, 80), (1, 3, 100), (2, 4, 10), (3, 4, 10)] {
///     problem.add_edge(producer, consumer)?;
///     problem.add_buffer(bytes, [producer, consumer], Lifetime::TEMPORARY)?;
/// }
/// let schedule = problem.solve(&Options::default())?;
/// assert_eq!(schedule.order, [1, 3, 0, 2, 4]);
/// assert_eq!((schedule.peak_bytes, schedule.proven_best), (110, true));
/// # Ok::<(), topocons::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    count: usize,
    edges: Vec<(Op, Op)>,
    pub(super) ties: Vec<(Op, Op)>,
    bytes: Vec<i64>,
    total_bytes: u64,
    /// Each buffer with each op that touches it.
    touches: Vec<(u32, Op)>,
    placements: BTreeMap<Op, Placement>,
    pub(super) priorities: BTreeMap<Op, f32>,
}

/// In a problem's lists, op `i` is `i + 2`, after these two.
const START: Op = 0;
const END: Op = 1;

impl Problem {
    /// The most ops that a problem may have.
    pub const MAX_OPS: usize = limits::MAX_OPS;
    /// The most bytes that its buffers may add up to.
    pub const MAX_BYTES: u64 = limits::MAX_BYTES;

    /// So many ops, free to run in any order. Where nothing else decides, lower numbers tend to run first.
    pub fn new(op_count: usize) -> Result<Self, Error> {
        if op_count > Self::MAX_OPS {
            return Err(Error::TooManyOps(op_count));
        }
        Ok(Self { count: op_count, ..Self::default() })
    }

    /// Makes `before` run before `after`.
    pub fn add_edge(&mut self, before: usize, after: usize) -> Result<(), Error> {
        self.edges.push((self.op(before)?, self.op(after)?));
        Ok(())
    }

    /// Makes `before` run before `after`, and right before it where that is possible.
    /// Of ties that exclude each other, the one that was added first wins.
    pub fn add_tie(&mut self, before: usize, after: usize) -> Result<(), Error> {
        self.ties.push((self.op(before)?, self.op(after)?));
        self.add_edge(before, after)
    }

    /// Adds a buffer that `ops` write or read. That sets no order among them.
    pub fn add_buffer(
        &mut self,
        bytes: u64,
        ops: impl IntoIterator<Item = usize>,
        lifetime: Lifetime,
    ) -> Result<(), Error> {
        let total = self.total_bytes.checked_add(bytes).filter(|&total| total <= Self::MAX_BYTES);
        let total = total.ok_or(Error::TooManyBytes)?;
        let mut ops = ops.into_iter().map(|op| self.op(op)).collect::<Result<Vec<_>, _>>()?;
        ops.extend(lifetime.from_start.then_some(START));
        ops.extend(lifetime.to_end.then_some(END));
        if bytes > 0 && !ops.is_empty() {
            self.touches.extend(ops.into_iter().map(|op| (self.bytes.len() as u32, op)));
            self.bytes.push(bytes as i64);
            self.total_bytes = total;
        }
        Ok(())
    }

    /// Makes `op` run after every op of a lower execution phase, and of a lower pipeline stage.
    pub fn set_placement(&mut self, op: usize, placement: Placement) -> Result<(), Error> {
        self.placements.insert(self.op(op)?, placement);
        Ok(())
    }

    /// Of two ops that are ready, the one with the higher priority runs first. The default is zero.
    pub fn set_priority(&mut self, op: usize, priority: f32) -> Result<(), Error> {
        let inner = self.op(op)?;
        if priority.is_nan() {
            return Err(Error::BadPriority(op));
        }
        // Adding zero turns a negative zero into the default.
        self.priorities.insert(inner, priority + 0.0);
        Ok(())
    }

    fn op(&self, op: usize) -> Result<Op, Error> {
        if op < self.count { Ok(op as Op + 2) } else { Err(Error::OutOfRange { op, count: self.count }) }
    }

    /// The caller's number for an op of [`dag`](Self::dag), unless it is only a marker.
    pub(super) fn number(&self, op: Op) -> Option<usize> {
        (op as usize).checked_sub(2).filter(|&number| number < self.count)
    }

    pub(super) fn is_marker(&self, op: Op) -> bool {
        self.number(op).is_none()
    }

    pub(super) fn has_default_priority(&self) -> bool {
        self.priorities.len() < self.count
    }

    /// The problem with markers for the start and the end, and as fences: between phases, between
    /// stages, and between each of `runs` and the next.
    pub(super) fn dag(&self, runs: &[&[Op]]) -> Dag {
        let (mut count, mut edges) = (self.count + 2, self.edges.clone());
        let mut fence = |before: &[Op], after: &[Op]| {
            edges.extend(before.iter().map(|&op| (op, count as Op)));
            edges.extend(after.iter().map(|&op| (count as Op, op)));
            count += 1;
        };
        for levels in [self.levels(|at| at.execution_phase), self.levels(|at| at.pipeline_stage)] {
            levels.windows(2).for_each(|pair| fence(&pair[0], &pair[1]));
        }
        runs.windows(2).for_each(|pair| fence(pair[0], pair[1]));
        Dag::new(count, [START, END], edges, self.bytes.clone(), &self.touches)
    }

    /// The ops at each level that has any, lowest first.
    fn levels(&self, level_of: fn(&Placement) -> Option<u32>) -> Vec<Vec<Op>> {
        let mut levels = BTreeMap::<u32, Vec<Op>>::new();
        for (&op, placement) in &self.placements {
            if let Some(level) = level_of(placement) {
                levels.entry(level).or_default().push(op);
            }
        }
        levels.into_values().collect()
    }
}
