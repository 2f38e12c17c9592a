//! What fitting did, or why it failed, in the model's own names.

use std::cmp::Reverse;
use std::fmt;

use super::Planned;
use super::chain::Direction;
use super::menu::Segment;
use super::recompute::Recomputed;
use crate::Error;

/// The most tensors that a refusal names.
const NAMED: usize = 5;

/// What was done to a graph to make its plan smaller.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FitReport {
    /// The size of the plan with every op whole.
    pub whole_bytes: usize,
    /// The rewrites.
    pub rewrites: Vec<Rewrite>,
    /// How many plans were made.
    pub plans: usize,
    /// How many more were given up, because a rewrite or the planner failed.
    pub failed_plans: usize,
}

/// One rewrite.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rewrite {
    /// What was done.
    pub kind: RewriteKind,
    /// The node that each of its steps mainly comes from.
    pub nodes: Vec<String>,
    /// The time that it is estimated to add, as a share of the whole graph's.
    pub extra_time: f64,
}

/// A kind of rewrite.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RewriteKind {
    /// The steps run a piece at a time, each giving a part of the last one's result.
    #[non_exhaustive]
    Split {
        /// How many pieces.
        tiles: usize,
        /// The axis of that result.
        axis: usize,
    },
    /// The steps run a piece at a time, each giving some terms of the last one's sums.
    #[non_exhaustive]
    Serialised {
        /// How many pieces.
        tiles: usize,
    },
    /// The steps run on one part of the batch after another, and sums over the batch are added up.
    #[non_exhaustive]
    Batched {
        /// How many parts.
        parts: usize,
    },
    /// The steps run a second time, so that a tensor need not be held until it is next needed.
    #[non_exhaustive]
    Recomputed {
        /// Its name.
        tensor: String,
    },
}

/// A size that a plan can have, with its price.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TradeOff {
    /// The size.
    pub bytes: usize,
    /// The time that it is estimated to add, as a share of the whole graph's.
    pub extra_time: f64,
}

impl FitReport {
    pub(super) fn none(whole_bytes: usize) -> Self {
        Self { whole_bytes, rewrites: Vec::new(), plans: 1, failed_plans: 0 }
    }

    /// The time that the moves are estimated to add, as a share of the whole graph's.
    pub fn extra_time(&self) -> f64 {
        self.rewrites.iter().fold(0.0, |total, one| total + one.extra_time)
    }
}

impl fmt::Display for RewriteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Split { tiles, axis } => write!(f, "split into {tiles} along axis {axis}"),
            Self::Serialised { tiles } => write!(f, "reduced in {tiles} parts"),
            Self::Batched { parts } => write!(f, "run on {parts} parts of the batch in turn"),
            Self::Recomputed { tensor } => write!(f, "run again for {tensor:?}"),
        }
    }
}

pub(super) fn rewrites(recomputed: &Recomputed, choice: &[Segment], whole_cycles: u64) -> Vec<Rewrite> {
    let (sketch, share) = (&recomputed.sketch, |cycles: u64| cycles as f64 / whole_cycles as f64);
    let split = |segment: &Segment| {
        let tiles = segment.seed?.pieces();
        let kind = match segment.seed?.direction {
            Direction::Axis(axis) => RewriteKind::Split { tiles, axis },
            Direction::Terms => RewriteKind::Serialised { tiles },
        };
        let units = &sketch.units[segment.first..=segment.last];
        let nodes = units.iter().map(|unit| sketch.graph[unit.lead].name().into()).collect();
        Some(Rewrite { kind, nodes, extra_time: share(segment.cycles) })
    };
    let again =
        recomputed.rewrites.iter().map(|(one, cycles)| Rewrite { extra_time: share(*cycles), ..one.clone() });
    choice.iter().filter_map(split).chain(again).collect()
}

pub(super) fn over_budget<T>(budget: usize, least: &Planned<T>) -> Error {
    let (graph, live_bytes) = (&least.graph, least.live_bytes());
    let peak = (0..live_bytes.len()).rev().max_by_key(|&moment| live_bytes[moment]).unwrap_or(0);
    let name = |allocation: &crate::Allocation| {
        let latest = allocation.tensors.iter().rfind(|&&(made, _)| made <= peak).map(|&(_, tensor)| tensor);
        let whole = allocation
            .buffer
            .filter(|&buffer| latest.is_none_or(|part| graph[part].ty() != graph[buffer].ty()));
        whole.or(latest).map_or("a step's scratch".into(), |tensor| format!("{:?}", graph[tensor].name()))
    };
    let mut live: Vec<_> = least.own_allocations().filter(|own| own.live_bytes_at(peak) > 0).collect();
    live.sort_by_key(|allocation| Reverse(allocation.live_bytes_at(peak)));
    let obstacles = live.iter().take(NAMED).map(|own| (name(own), own.live_bytes_at(peak))).collect();
    Error::OverBudget { budget, least: least.bytes, obstacles }
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.nodes[..] {
            [first, .., last] => write!(f, "{} steps from {first:?} to {last:?}", self.nodes.len())?,
            nodes => write!(f, "{:?}", nodes.concat())?,
        }
        write!(f, ": {}, about {:.2}% more time", self.kind, 100.0 * self.extra_time)
    }
}
