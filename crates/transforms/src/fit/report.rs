//! What fitting did, in the model's own names.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What was done to a graph to make its plan smaller.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RewriteKind {
    /// The steps run tile by tile, each tile giving a part of the last one's result.
    #[non_exhaustive]
    Split {
        /// How many tiles.
        tiles: usize,
        /// The axis of that result.
        axis: usize,
    },
    /// The steps run tile by tile, each tile giving some terms of the last one's sums.
    #[non_exhaustive]
    Serialised {
        /// How many tiles.
        tiles: usize,
    },
    /// The steps run on one part of the batch after another, and sums over the batch are added up.
    #[non_exhaustive]
    Batched {
        /// How many parts.
        parts: usize,
    },
    /// The steps run a second time, so that a tensor need not be kept live until it is next needed.
    #[non_exhaustive]
    Recomputed {
        /// Its name.
        tensor: String,
    },
}

/// A size that a plan can have, with its cost in time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct TradeOff {
    /// The size.
    pub bytes: usize,
    /// The time that it is estimated to add, as a share of the whole graph's.
    pub extra_time: f64,
}

impl FitReport {
    /// The time that the rewrites are estimated to add, as a share of the whole graph's.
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

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.nodes[..] {
            [first, .., last] => write!(f, "{} steps from {first:?} to {last:?}", self.nodes.len())?,
            nodes => write!(f, "{:?}", nodes.concat())?,
        }
        write!(f, ": {}, about {:.2}% more time", self.kind, 100.0 * self.extra_time)
    }
}
