//! Why an analysis, a question or an edit was refused.

use ir_core::GraphId;

/// Why an analysis, a question or an edit was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph lacks an id, or refused an edit.
    #[error(transparent)]
    Graph(#[from] ir_core::Error),
    /// A region does not suit its tensor.
    #[error(transparent)]
    Region(#[from] regions::Error),
    /// An op failed to describe itself, or gave a map or region that does not suit its tensors.
    #[error("the op that makes {outputs:?} describes its memory wrongly: {cause}")]
    #[non_exhaustive]
    BadDescription {
        /// The names of the op's outputs.
        outputs: Vec<String>,
        /// What is wrong.
        cause: String,
    },
    /// An [`AliasesMap`](crate::AliasesMap) holds nothing for this graph.
    #[error("graph {0} has not been analysed; update it first")]
    NotBuilt(GraphId),
}
