//! The state of a backward pass.

use std::ops::Range;

use ir_core::TensorId;
use rustc_hash::FxHashMap;

/// The sum so far of the gradients of each tensor that needs one.
#[derive(Clone, Debug)]
pub struct Gradients(pub(crate) FxHashMap<TensorId, Sum>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Sum {
    pub(crate) whole: Option<TensorId>,
    /// The gradients of slices wait until all are known, since they may then be joined and not added.
    pub(crate) parts: Vec<Part>,
}

/// The gradient of a run of indices along one axis, and of all indices along the others.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) axis: usize,
    pub(crate) run: Range<usize>,
    pub(crate) gradient: TensorId,
}
