//! Why a constraint or a scheduling problem was refused.

use std::fmt::Display;

use ir_core::{OpId, TensorId};

use crate::limits::{MAX_BYTES, MAX_OPS};

/// Why a constraint or a scheduling problem was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op, tensor or graph is not where the call supposes.
    #[error(transparent)]
    Graph(#[from] ir_core::Error),
    /// The alias analysis could not answer.
    #[error(transparent)]
    Aliases(#[from] aliases::Error),
    /// Each of these ops would have to run before the next, and the last before the first.
    #[error("the order would have a cycle: {}", cycle(.0))]
    Cycle(Vec<OpId>),
    /// This path leaves a group of ops and comes back, so no single op can stand for the group.
    #[error("other ops must run in the middle of the group: {}", path(.0))]
    Interleaved(Vec<OpId>),
    /// The op was named as a copy in a subgraph, but is in the graph of the call.
    #[error("{0} is in the graph of the call, not in a subgraph")]
    NotInSubgraph(OpId),
    /// The op was to be the last reader of a tensor that it does not read.
    #[error("{0} does not read {1}")]
    NotAConsumer(OpId, TensorId),
    /// The graph returns this tensor, so no op can be the last to need its memory.
    #[error("{0} is an output of the graph, and would be overwritten")]
    OutputOverwritten(TensorId),
    /// A [`Problem`](crate::Problem) has no op of this number.
    #[error("there is no op {op}: the problem has {count}, numbered from 0")]
    #[non_exhaustive]
    OutOfRange {
        /// The number that was given.
        op: usize,
        /// How many ops there are.
        count: usize,
    },
    /// A [`Problem`](crate::Problem)'s edges, phases and stages put each of these ops before the next, and the last
    /// before the first.
    #[error("no order exists, because these ops form a cycle: {}", cycle(.0))]
    Unschedulable(Vec<usize>),
    /// More ops than [`Problem::MAX_OPS`](crate::Problem::MAX_OPS).
    #[error("there are {0} ops, and the limit is {MAX_OPS}")]
    TooManyOps(usize),
    /// The buffers of a [`Problem`](crate::Problem) add up to more than [`Problem::MAX_BYTES`](crate::Problem::MAX_BYTES).
    #[error("the buffers add up to more than {MAX_BYTES} bytes")]
    TooManyBytes,
    /// The priority of this op of a [`Problem`](crate::Problem) is NaN.
    #[error("the priority of op {0} is not a number")]
    BadPriority(usize),
}

/// Leaves out the middle of a long path, so that the message stays readable.
fn path(ops: &[impl Display]) -> String {
    const ENDS: usize = 8;
    let mut names: Vec<_> = ops.iter().map(ToString::to_string).collect();
    if ops.len() > 3 * ENDS {
        names.splice(ENDS..ops.len() - ENDS, [format!("({} more)", ops.len() - 2 * ENDS)]);
    }
    names.join(" -> ")
}

fn cycle(ops: &[impl Display]) -> String {
    path(&ops.iter().chain(ops.first()).collect::<Vec<_>>())
}
