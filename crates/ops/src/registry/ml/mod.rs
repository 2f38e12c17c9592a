//! The ops of `ai.onnx.ml` on numbers.

mod features;
mod linear;
mod scores;
mod svm;
mod tree_tables;
mod trees;

use crate::Registry;

pub(super) fn register(registry: &mut Registry) {
    features::register(registry);
    linear::register(registry);
    svm::register(registry);
    trees::register(registry);
}
