//! Training a model's weights.

mod adapters;
mod batch;
mod buckets;
mod checkpoint;
mod compile;
mod config;
mod divergence;
mod engine;
pub(crate) mod error;
mod files;
mod host;
mod ipus;
mod ranks;
mod run;
mod selection;
mod statistics;
mod trainer;
mod validation;

pub use batch::Batch;
pub use config::Training;
pub use ranks::Traffic;
pub use run::{Dataset, Event, RunConfig, RunRecord, Schedule, TrainingRun};
pub use selection::{ParameterRole, TensorStatus};
pub use trainer::Trainer;
pub use validation::Score;
