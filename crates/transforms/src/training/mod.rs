//! From a model to the graphs that train it.
//!
//! [`LossGraph`] adds a loss and its gradients. A [`TrainingGraph`] adds the update, with every trained tensor and
//! the optimiser's moments as [states](crate::State). From there on it is an ordinary graph: planning its storage
//! is what updates a weight in place once its last reader has run.

mod backward;
mod logits;
mod loss;
mod optimizer;
mod precision;
mod probabilities;
mod step;
mod writer;

pub use backward::LossGraph;
pub use loss::{Loss, Objective};
pub use optimizer::{Optimizer, Rates};
pub use step::TrainingGraph;

use ir_core::DType;

/// Half precision would round most updates away, so it is trained as `f32`.
fn working_type(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}
