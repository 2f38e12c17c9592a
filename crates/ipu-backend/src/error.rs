//! Why a graph was not compiled or not run.

use crate::{Culprit, Peak, TileUse};

/// Why a graph was not compiled or not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pass refused the graph, or an op refused a value at run time.
    #[error(transparent)]
    Graph(#[from] transforms::Error),
    /// The options describe no machine that can be compiled for.
    #[error("{0}")]
    BadOptions(String),
    /// This node calls a subgraph.
    #[error("{0} must be inlined before it is compiled for an IPU")]
    NotInlined(String),
    /// This tensor's shape varies from run to run.
    #[error("{0}, but an IPU needs fixed shapes, since every exchange between its tiles is compiled")]
    Ranged(String),
    /// The pipeline would never fill.
    #[error("a pipeline of {stages} stages needs at least as many micro-batches, not {micro_batches}")]
    #[non_exhaustive]
    TooFewMicroBatches {
        /// The stages of the pipeline.
        stages: usize,
        /// The micro-batches that were asked for.
        micro_batches: usize,
    },
    /// Some tile needs more memory than it has.
    #[error(transparent)]
    DoesNotFit(#[from] Box<Overflow>),
    /// The program would fit, but no way was found to keep to the budget.
    #[error(
        "no plan keeps each tile's data within the budget of {budget} bytes; the least found is {least}, {peak}"
    )]
    #[non_exhaustive]
    OverBudget {
        /// The bytes that were allowed.
        budget: usize,
        /// The data on the fullest tile of the smallest plan.
        least: usize,
        /// That tile.
        peak: Box<Peak>,
    },
    /// The variables of a tile are too large to place.
    #[error("a tile's memory cannot be laid out: {0}")]
    Packing(#[from] memplan::pack::PackError),
    /// The simulator was given other inputs than the program has.
    #[error("{0}")]
    BadInputs(String),
    /// The host has no memory for the simulated tiles, or for an output.
    #[error("there is no memory for the {0} bytes that the simulator needs")]
    OutOfMemory(usize),
    /// The simulator caught a step reading what its tile does not hold.
    #[error("the program failed on the simulator, which is a fault in popfit: {0}")]
    Fault(String),
}

/// A tile that needs more memory than it has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the model does not fit: it needs {needed_bytes} bytes of the {tile_bytes} {peak}{}",
    if *is_one_vertex { ". That is for one chunk of that op, which could not be cut smaller" } else { "" }
)]
#[non_exhaustive]
pub struct Overflow {
    /// The tile, and what fills it.
    pub peak: Peak,
    /// The bytes that it needs, with its code.
    pub needed_bytes: usize,
    /// The bytes that it has.
    pub tile_bytes: usize,
    /// Whether the operands of one vertex are too large by themselves. Nothing else is then counted.
    pub is_one_vertex: bool,
    /// How many IPUs there are.
    pub ipus: usize,
    /// What each of their tiles would need.
    pub tiles: Vec<TileUse>,
    /// What fills the tiles that overflow, the largest first.
    pub culprits: Vec<Culprit>,
}

impl Overflow {
    /// Whether more of the tile goes to weights that stay there than to anything else.
    pub fn is_due_to_weights(&self) -> bool {
        self.peak.weight_bytes > self.needed_bytes / 2
    }
}

macro_rules! through_transforms {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Graph(error.into())
            }
        }
    )*};
}

through_transforms!(
    aliases::Error,
    ir_core::Error,
    ir_core::ShapeError,
    ops::Error,
    ops::ReferenceError,
    topocons::Error
);
