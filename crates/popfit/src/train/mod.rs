//! Training a model's weights.

mod batch;
mod checkpoint;
mod compile;
mod config;
mod divergence;
mod engine;
pub(crate) mod error;
mod files;
mod run;
mod selection;
mod statistics;
mod trainer;

pub use batch::Batch;
pub use config::Training;
pub use run::{Dataset, Event, RunConfig, RunRecord, Schedule, TrainingRun};
pub use selection::{ParameterRole, TensorStatus};
pub use trainer::Trainer;
