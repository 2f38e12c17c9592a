//! From a model to the graphs that train it.
//!
//! [`LossGraph`] adds a loss and its gradients. A [`TrainingGraph`] adds the update, with every trained tensor and
//! the optimiser's moments as [states](crate::State). From there on it is an ordinary graph: planning its storage
//! is what updates a weight in place once its last reader has run.

mod all_reduce;
mod backward;
mod data_parallel;
mod logits;
mod lora;
mod loss;
mod optimizer;
mod precision;
mod probabilities;
mod step;
mod validation;

pub use all_reduce::{Collective, order_exchanges};
pub use backward::LossGraph;
pub use data_parallel::BatchShare;
pub use lora::Lora;
pub use loss::{Loss, Objective};
pub use optimizer::{Optimizer, Rates};
pub use step::TrainingGraph;
