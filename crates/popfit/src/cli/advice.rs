//! What to type to get past an error. The library's messages name no flags.

use crate::{BackendError, Error, ImportError, RuntimeError, SimdLevel, TrainError, ipu};

use crate::cli::limit;

/// What a command does, as far as the advice depends on it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    Running,
    Training,
    Generating,
    Other,
}

pub(crate) fn advice(error: &anyhow::Error, work: Work) -> String {
    match error.downcast_ref().map(Error::root_cause) {
        Some(Error::OtherProcessor { path, .. }) => {
            let (path, level) = (path.as_deref().unwrap_or("FILE".as_ref()), SimdLevel::detect());
            let new = path.with_extension(format!("{level}.popfit"));
            format!("; this writes one that suits it: popfit compile {path:?} --simd {level} --out {new:?}")
        }
        error => error.map_or("", |error| fixed_advice(error, work)).into(),
    }
}

fn fixed_advice(error: &Error, work: Work) -> &'static str {
    let is_too_small = error.least_budget().is_some() || matches!(error, Error::DoesNotFit { .. });
    match error {
        Error::PreparingOverLimit { .. } | Error::NoSpill(_) if work != Work::Training => {
            limit::COMPILE_FIRST
        }
        Error::DoesNotFit { is_saved: true, .. } if work == Work::Generating => {
            "; give that as --max-memory, or leave the tokeniser out by --prompt-ids with --json"
        }
        Error::DoesNotFit { is_saved: true, .. } => {
            "; give that as --max-memory, or compile the model for this limit"
        }
        _ if work == Work::Generating && is_too_small => {
            "; a shorter --context needs less, as does a file from `popfit compile`"
        }
        Error::DoesNotFit { .. } if work == Work::Running => "; a file from `popfit compile` needs less",
        _ if work == Work::Training && is_too_small => "; a smaller --batch with --accumulate needs less",
        Error::Backend(_) if error.least_budget().is_some() => "; more --threads tend to need more",
        Error::Backend(BackendError::Kernel(kernels::Error::OutOfMemory(_))) => {
            "; `popfit plan` shows what needs them"
        }
        Error::Import(ImportError::Unbound(_)) => {
            "; give them with --dim NAME=SIZE, --shape INPUT=1x128 or --inputs"
        }
        Error::Import(ImportError::NeedsValues { .. }) => "; give it with --inputs or --input",
        Error::Import(ImportError::Op(error))
        | Error::Backend(BackendError::Graph(transforms::Error::Op(error))) => match error.cause() {
            ops::Error::Unbounded(_) => "; give one with --max-length",
            ops::Error::TooLong(_) => "; raise --max-length",
            _ => "",
        },
        Error::Runtime(RuntimeError::TooLong(_)) => "; raise --max-length",
        Error::ContextFull { .. } => "; --context sets its size",
        Error::InputsMissing(_) => "; add each to --inputs, or with --input",
        Error::OverLimit { .. } | Error::ArrayOverLimit(_) => "; --max-memory sets the limit",
        Error::Train(error) => for_training(error),
        Error::Ipu(error) => for_ipus(error),
        _ => "",
    }
}

fn for_training(error: &TrainError) -> &'static str {
    match error {
        TrainError::UnknownClassAxis(_) => " with --class-axis",
        TrainError::BadLoss(_) => "; --loss chooses the loss",
        TrainError::BadBatchSize { .. } => "; --batch sets it",
        TrainError::CheckpointInUse(_) => "; stop that, or choose another --checkpoint",
        TrainError::PastLastStep { .. } => "; raise --steps",
        TrainError::Interrupted(_) => "; the same command resumes from the checkpoint",
        _ => "",
    }
}

fn for_ipus(error: &ipu::Error) -> &'static str {
    match error {
        ipu::Error::DoesNotFit(overflow) if overflow.is_due_to_weights() => {
            "; shard the weights over more --ipus, or stream them with --phases"
        }
        ipu::Error::DoesNotFit(overflow) if overflow.is_one_vertex => {
            "; try smaller inputs, more --tiles or larger --tile-bytes"
        }
        ipu::Error::DoesNotFit(_) => {
            "; try smaller inputs, more --micro-batches, more --ipus or larger --tile-bytes"
        }
        ipu::Error::TooFewMicroBatches { .. } => {
            "; give more --micro-batches or fewer --ipus, or --no-pipeline"
        }
        ipu::Error::Graph(transforms::Error::Placement(_)) => {
            "; check __ipu_number, __pipeline_stage and __execution_phase against each other and --ipus"
        }
        _ => "",
    }
}
