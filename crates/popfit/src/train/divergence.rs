//! Telling that training has diverged while its numbers are still finite.
//!
//! One batch's loss is noisy, and weights may have good reason to grow, so each is weighed with the other.

use ir_core::DType;
use ops::Scalar;

/// One loss this many times the baseline is divergence.
const EXPLODED_LOSS: f64 = 100.0;
/// So is one this many times the baseline, if it holds for enough examples and the model has worked or the largest
/// weight has doubled.
const HIGH_LOSS: f64 = 10.0;
const ENOUGH_EXAMPLES: u64 = 8;
/// So is a weight this many times the largest that is known to work.
const EXPLODED_WEIGHT: f64 = 100.0;
/// A loss under this share of that of chance is a sign of recovery.
const BEATS_CHANCE: f64 = 0.9;
/// Weights are known to work once the mean loss of a window of steps has been low. A window has at least so many
/// examples. It grows with the run up to so many steps, since each begins by reading every weight.
const WINDOW_EXAMPLES: u64 = 32;
const WINDOW_STEPS: u64 = 64;
/// How many of a batch's labels are looked at for their size.
const SAMPLED_LABELS: usize = 256;

/// What a run has seen since it began, or was last restored.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The largest weight before the first step.
    first_weight: f64,
    /// The largest weight that is known to work.
    trusted_weight: f64,
    /// `None` until there has been a step.
    first_loss: Option<f64>,
    last_loss: f64,
    /// The loss of a model that knows nothing: one that gives all classes the same chance, or predicts zeros.
    chance_loss: f64,
    /// The recent examples with a high loss. Only a step that beats chance takes any off, and only one: weights that
    /// have run away still fit a batch now and then, or settle at chance with every unit dead.
    high_examples: u64,
    last_high_loss: f64,
    /// The largest weight when the model last worked, if it ever has.
    working_weight: Option<f64>,
    /// The mean loss of the last whole window.
    recent_loss: f64,
    steps: u64,
    window: Window,
}

#[derive(Debug, Default)]
struct Window {
    /// The largest weight at its start.
    weight: f64,
    steps: u64,
    examples: u64,
    total_loss: f64,
}

impl History {
    fn baseline(&self) -> f64 {
        self.chance_loss.max(self.first_loss.unwrap_or(0.0))
    }

    /// Takes note of a batch that is about to run, by the loss that chance would have on it.
    pub(super) fn begin_batch(&mut self, chance_loss: f64) {
        self.chance_loss = self.chance_loss.max(chance_loss);
    }

    /// The same for a loss of the model's own, once it is known. Nothing says what chance is, so the first one stands for that.
    pub(super) fn end_own_loss(&mut self, loss: f64) {
        if self.first_loss.is_none() {
            self.begin_batch(loss.abs().max(1.0));
        }
    }

    /// Takes note of a step that is about to run. Finding the largest weight reads them all, so it is seldom asked for.
    pub(super) fn begin_step(&mut self, largest_weight: impl FnOnce() -> f64) {
        if self.window.steps == 0 {
            let weight = largest_weight();
            self.window.weight = weight;
            if self.first_loss.is_none() {
                (self.first_weight, self.trusted_weight) = (weight, weight);
            }
        }
    }

    /// Takes note of a step.
    pub(super) fn add(&mut self, loss: f64, examples: u64) {
        (self.first_loss, self.last_loss) = (self.first_loss.or(Some(loss)), loss);
        if loss > HIGH_LOSS * self.baseline() {
            (self.high_examples, self.last_high_loss) =
                ((self.high_examples + examples).min(2 * ENOUGH_EXAMPLES), loss);
        } else if loss < BEATS_CHANCE * self.chance_loss {
            self.high_examples = self.high_examples.saturating_sub(1);
        }
        self.steps += 1;
        self.window.steps += 1;
        self.window.examples += examples;
        self.window.total_loss += loss;
        if self.window.examples >= WINDOW_EXAMPLES && self.window.steps >= WINDOW_STEPS.min(self.steps / 4) {
            let Window { weight, steps, total_loss, .. } = std::mem::take(&mut self.window);
            self.recent_loss = total_loss / steps as f64;
            if self.recent_loss < self.chance_loss / 2.0 {
                (self.trusted_weight, self.working_weight) = (self.trusted_weight.max(weight), Some(weight));
            }
        }
    }

    /// What shows divergence, if anything does, given the largest weight now.
    pub(super) fn symptom(&self, weight: f64) -> Option<String> {
        let (first_loss, last_loss, first_weight) = (self.first_loss?, self.last_loss, self.first_weight);
        let stays_high = self.high_examples >= ENOUGH_EXAMPLES
            && (self.working_weight.is_some() || weight > 2.0 * first_weight);
        let has_collapsed = self.recent_loss > BEATS_CHANCE * self.chance_loss
            && self.working_weight.is_some_and(|working| weight > 2.0 * working);
        // To predict large numbers takes large weights.
        let expected_weight = self.trusted_weight.max(self.chance_loss.sqrt()).max(1.0);
        if weight > EXPLODED_WEIGHT * expected_weight {
            Some(format!("the largest weight rose from {first_weight:.2e} to {weight:.2e}"))
        } else if stays_high || last_loss > EXPLODED_LOSS * self.baseline() {
            Some(format!("the loss rose from {first_loss:.2e} to {:.2e}", self.last_high_loss))
        } else if has_collapsed {
            Some(format!("the loss is back at {:.2e}, which is no better than chance", self.recent_loss))
        } else {
            None
        }
    }
}

/// Trained tensors are kept as `f32` or `f64`. Without their signs, the bits of floats are ordered as they are.
pub(super) fn largest_magnitude(dtype: DType, bytes: &[u8]) -> f64 {
    if dtype == DType::F64 {
        let bits = bytes.as_chunks().0.iter().map(|&element| u64::from_ne_bytes(element) << 1);
        f64::from_bits(bits.fold(0, u64::max) >> 1)
    } else {
        let bits = bytes.as_chunks().0.iter().map(|&element| u32::from_ne_bytes(element) << 1);
        f32::from_bits(bits.fold(0, u32::max) >> 1).into()
    }
}

pub(super) fn sampled_mean_square(dtype: DType, bytes: &[u8]) -> f64 {
    // An odd stride does not stay in one column of an image.
    let stride = (bytes.len() / dtype.size() / SAMPLED_LABELS) | 1;
    let sample = bytes.chunks_exact(dtype.size()).step_by(stride);
    let count = sample.len().max(1);
    let labels = sample.flat_map(|label| Scalar::in_bytes(dtype, label));
    labels.map(|label| label.to_f64().powi(2)).sum::<f64>() / count as f64
}

pub(super) fn is_finite(dtype: DType, bytes: &[u8]) -> bool {
    // With no early way out, the loop is vectorised.
    fn all<const SIZE: usize>(bytes: &[u8], test: impl Fn([u8; SIZE]) -> bool) -> bool {
        bytes.as_chunks().0.iter().fold(true, |all, &element| all & test(element))
    }
    match dtype {
        DType::F16 => all(bytes, |element| ir_core::f16::from_ne_bytes(element).is_finite()),
        DType::BF16 => all(bytes, |element| ir_core::bf16::from_ne_bytes(element).is_finite()),
        DType::F64 => all(bytes, |element| f64::from_ne_bytes(element).is_finite()),
        _ => all(bytes, |element| f32::from_ne_bytes(element).is_finite()),
    }
}
