//! The options of `popfit train`.

use std::path::PathBuf;

use crate::{Data, Dataset, Loss, Optimizer, RunConfig, Schedule, Training};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;

use crate::cli::model_args::ModelArgs;
use crate::cli::parse::{self, Choice};

#[derive(Clone, Copy, clap::ValueEnum)]
enum LossName {
    /// The output is logits, and the labels are class numbers
    CrossEntropy,
    /// The mean squared error
    Mse,
    /// The output is logits, and each has a label from 0 to 1
    Bce,
    /// The output is the loss, and there are no labels
    Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum OptimizerName {
    Sgd,
    Adamw,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ScheduleName {
    /// Stay at --lr
    Constant,
    /// Fall to zero in a straight line
    Linear,
    /// Fall to zero along half a cosine wave
    Cosine,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) model: ModelArgs,
    /// One array for each input and one called labels, with examples along the first axis
    #[arg(long, value_name = "D.npz", help_heading = "Training")]
    pub(super) data: PathBuf,
    /// Write the model with its new weights to this file
    #[arg(long, value_name = "FILE.onnx", help_heading = "Training")]
    pub(super) out: PathBuf,
    /// Score the model on this data after each time through the other, and at the end
    #[arg(long, value_name = "V.npz", help_heading = "Training")]
    pub(super) validate: Option<PathBuf>,
    /// Examples in a batch [default: the model's own size, or else 32]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Training")]
    batch: Option<usize>,
    /// Batches in a step, which updates by the mean of their gradients
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = count(), help_heading = "Training")]
    accumulate: usize,
    /// Steps in all, with those of the checkpoint [default: to the end of the first time through the data]
    #[arg(long, value_name = "N", help_heading = "Training")]
    pub(super) steps: Option<u64>,
    /// Take the examples in another order each time through
    #[arg(long, value_name = "SEED", help_heading = "Training")]
    shuffle: Option<u64>,
    /// The loss on the first output [default: mse if the labels are floats, or else cross-entropy]
    #[arg(long, value_parser = Choice::<LossName>::new(), help_heading = "Training")]
    loss: Option<LossName>,
    /// The axis of the first output that the classes lie along [default: 1 or the last, whichever suits the labels]
    #[arg(long, value_name = "AXIS", help_heading = "Training")]
    class_axis: Option<usize>,
    /// Leave the weights whose names match as they are. Commas separate several globs
    #[arg(long, value_name = "GLOB", help_heading = "Training")]
    freeze: Vec<String>,
    /// Train these after all. A whole name also trains a tensor that is taken for a constant
    #[arg(long, value_name = "GLOB", help_heading = "Training")]
    unfreeze: Vec<String>,
    /// Train only an update of this rank for each weight matrix that is not frozen
    #[arg(long, value_name = "RANK", value_parser = count(), help_heading = "Training")]
    lora: Option<usize>,
    /// Scale those updates by this over the rank [default: the rank]
    #[arg(long, value_name = "X", requires = "lora", value_parser = amount, help_heading = "Training")]
    lora_alpha: Option<f64>,
    /// Also write those updates alone, as safetensors
    #[arg(long, value_name = "FILE", requires = "lora", help_heading = "Training")]
    pub(super) adapters: Option<PathBuf>,
    /// Resume from this file if it exists. Save to it every minute, on Ctrl-C and at the end
    #[arg(long, value_name = "FILE", help_heading = "Training")]
    pub(super) checkpoint: Option<PathBuf>,
    /// Save every N steps instead of every minute
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = count(), help_heading = "Training")]
    checkpoint_every: Option<usize>,
    /// Also write a web page that plots the losses, and shows where every buffer of a step lies
    #[arg(long, value_name = "FILE", help_heading = "Training")]
    pub(super) html: Option<PathBuf>,
    /// Also show the time, speed and share of each kernel in a step
    #[arg(long, help_heading = "Training")]
    profile: bool,

    /// How a gradient changes a weight
    #[arg(long, default_value = "sgd", value_parser = Choice::<OptimizerName>::new(), help_heading = "Optimiser")]
    optimizer: OptimizerName,
    /// The learning rate
    #[arg(long, value_name = "RATE", default_value_t = 1e-3, value_parser = amount, help_heading = "Optimiser")]
    lr: f64,
    /// Raise the rate evenly over the first N steps
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Optimiser")]
    warmup: u64,
    /// What the rate does from then on
    #[arg(long, default_value = "constant", value_parser = Choice::<ScheduleName>::new(), help_heading = "Optimiser")]
    schedule: ScheduleName,
    /// How strongly each weight is pulled towards zero [default: 0 for sgd, 0.01 for adamw]
    #[arg(long, value_name = "X", value_parser = amount, help_heading = "Optimiser")]
    weight_decay: Option<f64>,
    /// Scale the gradients down so that their norm is at most this
    #[arg(long, value_name = "X", value_parser = amount, help_heading = "Optimiser")]
    clip_norm: Option<f64>,
    /// For sgd [default: 0]
    #[arg(long, value_name = "X", value_parser = amount, help_heading = "Optimiser")]
    momentum: Option<f64>,
    /// For adamw [default: 0.9,0.999]
    #[arg(long, value_name = "B1,B2", value_parser = betas, help_heading = "Optimiser")]
    betas: Option<[f64; 2]>,
    /// For adamw [default: 1e-8]
    #[arg(long, value_name = "X", value_parser = amount, help_heading = "Optimiser")]
    eps: Option<f64>,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=u64::from(u32::MAX)).into()
}

fn amount(text: &str) -> Result<f64> {
    let amount: f64 = text.trim().parse()?;
    ensure!((0.0..f64::INFINITY).contains(&amount), "expected a finite number of at least 0");
    Ok(amount)
}

fn betas(text: &str) -> Result<[f64; 2]> {
    let (first, second) = parse::unbracketed(text)
        .split_once(',')
        .ok_or_else(|| anyhow::anyhow!("expected two, as in 0.9,0.999"))?;
    Ok([amount(first)?, amount(second)?])
}

impl Args {
    pub(crate) fn destinations(&self) -> Vec<&PathBuf> {
        [&self.out].into_iter().chain(&self.checkpoint).chain(&self.adapters).chain(&self.html).collect()
    }

    pub(super) fn has_labels(&self) -> bool {
        !matches!(self.loss, Some(LossName::Output))
    }

    pub(super) fn training(&self, optimizer: Optimizer, data: &Dataset) -> Training {
        let loss = match self.loss {
            Some(LossName::Mse) => Loss::MeanSquaredError,
            Some(LossName::CrossEntropy) => Loss::CrossEntropy,
            Some(LossName::Bce) => Loss::BinaryCrossEntropy,
            Some(LossName::Output) => Loss::Output,
            None => data.default_loss(),
        };
        let training = Training::new(loss, optimizer).accumulate(self.accumulate);
        let training = self
            .lora
            .into_iter()
            .fold(training, |training, rank| training.lora(rank, self.lora_alpha.unwrap_or(rank as f64)));
        let training = self.class_axis.into_iter().fold(training, Training::class_axis);
        self.unfreeze.iter().fold(self.freeze.iter().fold(training, Training::freeze), Training::unfreeze)
    }

    pub(super) fn run_config(&self, fixed_inputs: &[(String, Data)]) -> RunConfig {
        let mut config = RunConfig::new(&self.out, self.lr);
        config.batch = self.batch;
        config.steps = self.steps;
        config.shuffle = self.shuffle;
        config.warm_up = self.warmup;
        config.schedule = match self.schedule {
            ScheduleName::Constant => Schedule::Constant,
            ScheduleName::Linear => Schedule::Linear,
            ScheduleName::Cosine => Schedule::Cosine,
        };
        config.checkpoint = self.checkpoint.clone();
        config.checkpoint_every = self.checkpoint_every.map(|steps| steps as u64);
        config.adapters = self.adapters.clone();
        config.profile = self.profile;
        config.fixed_inputs = fixed_inputs.into();
        config
    }

    pub(super) fn optimizer(&self) -> Result<Optimizer> {
        let optimizer = if self.optimizer == OptimizerName::Sgd {
            ensure!(
                self.betas.is_none() && self.eps.is_none(),
                "--betas and --eps are for --optimizer adamw"
            );
            Optimizer::sgd(self.momentum.unwrap_or(0.0))
        } else {
            ensure!(self.momentum.is_none(), "--momentum is for --optimizer sgd; adamw has --betas");
            Optimizer::adamw_with(
                self.betas.unwrap_or(Optimizer::BETAS),
                self.eps.unwrap_or(Optimizer::EPSILON),
            )
        };
        let optimizer = self.clip_norm.into_iter().fold(optimizer, Optimizer::clip_norm);
        Ok(self.weight_decay.into_iter().fold(optimizer, Optimizer::weight_decay))
    }
}
