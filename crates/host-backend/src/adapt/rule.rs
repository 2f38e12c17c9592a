//! What a rewrite rule gives.

use ir_core::TensorId;

/// A tensor that can stand in for an op's one output, or `None` if the op is best as it is.
pub(super) type Rewritten = Result<Option<TensorId>, ops::Error>;
