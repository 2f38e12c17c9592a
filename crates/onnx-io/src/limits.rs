//! How large a model may be. Each limit is far above real use, and keeps a bad file from taking all memory or time.

use crate::Error;

/// Nodes, with functions expanded and loops unrolled.
pub(crate) const MAX_NODES: usize = 1 << 20;
/// Inputs, or outputs, of one graph.
pub(crate) const MAX_ENDS: usize = 1 << 14;
/// Subgraphs and function calls inside each other.
pub(crate) const MAX_NESTING: usize = ops::Control::MAX_DEPTH;
/// The bytes of all the constants that are computed while importing.
pub(crate) const MAX_COMPUTED_BYTES: usize = 1 << 31;

pub(crate) fn check(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count <= limit { Ok(()) } else { Err(Error::TooLarge { what, limit }) }
}

pub(crate) fn check_nodes(count: usize) -> Result<(), Error> {
    check(count, MAX_NODES, "nodes, with its functions expanded and any loops unrolled")
}

pub(crate) fn check_nesting(depth: usize) -> Result<(), Error> {
    if depth <= MAX_NESTING { Ok(()) } else { Err(too_deep()) }
}

pub(crate) fn too_deep() -> Error {
    Error::TooLarge { what: "levels of subgraphs and functions inside each other", limit: MAX_NESTING }
}
