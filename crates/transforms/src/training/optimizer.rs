//! Optimisers, by PyTorch's formulas.

use ir_core::{DType, TensorId};
use ops::Function::{Add, Div, Min, Mul, Sqrt, Sub};

use super::loss::sum_all;

use super::precision::converted;
use crate::Destination::Auto;
use crate::{Error, TransformBuilder};

/// How a gradient changes a weight. The formulas and the defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimizer {
    method: Method,
    weight_decay: f64,
    max_norm: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Sgd { momentum: f64 },
    AdamW { betas: [f64; 2], epsilon: f64 },
}

/// The numbers that change from one update to the next, such as the step size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates([f32; 3]);

impl std::ops::Deref for Rates {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0
    }
}

impl Optimizer {
    /// AdamW's usual decay rates, of the gradient's mean and of its square's.
    pub const BETAS: [f64; 2] = [0.9, 0.999];
    /// AdamW's usual addition to its divisor.
    pub const EPSILON: f64 = 1e-8;

    /// Gradient descent with no weight decay. Unless the momentum is zero, it keeps one moment for each weight.
    pub fn sgd(momentum: f64) -> Self {
        Self { method: Method::Sgd { momentum }, weight_decay: 0.0, max_norm: None }
    }

    /// AdamW with a weight decay of 0.01. It keeps two moments for each weight.
    pub fn adamw() -> Self {
        Self::adamw_with(Self::BETAS, Self::EPSILON)
    }

    /// The same, with other [`BETAS`](Self::BETAS) and another [`EPSILON`](Self::EPSILON).
    pub fn adamw_with(betas: [f64; 2], epsilon: f64) -> Self {
        Self { method: Method::AdamW { betas, epsilon }, weight_decay: 0.01, max_norm: None }
    }

    /// Pulls each weight towards zero: through the gradient in SGD, and beside it in AdamW.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Scales the gradients down, if they must be, so that the norm of them all is at most this. It is PyTorch's `clip_grad_norm_`.
    /// No weight can then be updated before the last gradient is there, so all are held.
    pub fn clip_norm(self, max_norm: f64) -> Self {
        Self { max_norm: Some(max_norm), ..self }
    }

    /// What it keeps for each weight, by PyTorch's names. Each starts as zeros.
    pub fn moments(&self) -> &'static [&'static str] {
        match self.method {
            Method::Sgd { momentum: 0.0 } => &[],
            Method::Sgd { .. } => &["momentum_buffer"],
            Method::AdamW { .. } => &["exp_avg", "exp_avg_sq"],
        }
    }

    /// The [rates](crate::TrainingGraph::rates) for an update that follows so many others.
    pub fn rates(&self, learning_rate: f64, updates: u64) -> Rates {
        let rates = match self.method {
            Method::Sgd { .. } => [learning_rate, 1.0, 1.0],
            Method::AdamW { betas, .. } => {
                let [first, second] = betas.map(|beta| 1.0 - beta.powf(updates as f64 + 1.0));
                [learning_rate / first, 1.0 - learning_rate * self.weight_decay, second.sqrt().recip()]
            }
        };
        Rates(rates.map(|rate| rate as f32))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let within = |what: &str, value: f64, limit: f64| match (0.0..limit).contains(&value) {
            true => Ok(()),
            false => {
                Err(Error::Training(format!("{what} must be at least 0 and below {limit}, not {value}")))
            }
        };
        if let Some(norm) = self.max_norm.filter(|&norm| !(norm > 0.0 && norm.is_finite())) {
            return Err(Error::Training(format!(
                "the norm to clip to must be finite and above 0, not {norm}"
            )));
        }
        within("the weight decay", self.weight_decay, f64::INFINITY)?;
        match self.method {
            Method::Sgd { momentum } => within("the momentum", momentum, f64::INFINITY),
            Method::AdamW { betas, epsilon } => {
                betas.into_iter().try_for_each(|beta| within("each beta", beta, 1.0))?;
                within("epsilon", epsilon, f64::INFINITY)
            }
        }
    }

    pub(super) fn clip(&self, b: &mut TransformBuilder<'_>, gradients: &mut [TensorId]) -> Result<(), Error> {
        let Some(max_norm) = self.max_norm else { return Ok(()) };
        b.set_scope("clipping");
        let is_double = gradients.iter().any(|&own| b.ty(own).is_ok_and(|ty| ty.dtype == DType::F64));
        let mut total = None;
        for &gradient in gradients.iter() {
            let sum = b.op(Mul, &[gradient, gradient], Auto).and_then(|squares| sum_all(b, squares))?;
            let sum = converted(b, sum, if is_double { DType::F64 } else { DType::F32 })?;
            total = Some(total.map_or(Ok(sum), |total| b.add(total, sum, Auto))?);
        }
        let Some(total) = total else { return Ok(()) };
        let norm = b.op(Sqrt, &[total], Auto).and_then(|norm| b.reshape(norm, [], Auto))?;
        let sides = [b.scalar_like(max_norm, norm)?, b.with_scalar(Add, norm, 1e-6, Auto)?];
        let factor = b.op(Div, &sides, Auto).and_then(|factor| b.with_scalar(Min, factor, 1.0, Auto))?;
        for gradient in gradients {
            let factor = converted(b, factor, b.ty(*gradient)?.dtype)?;
            *gradient = b.op(Mul, &[*gradient, factor], Auto)?;
        }
        Ok(())
    }

    /// Gives the new weight, and makes `moments` the new moments.
    pub(super) fn write(
        &self,
        b: &mut TransformBuilder<'_>,
        weight: TensorId,
        mut gradient: TensorId,
        moments: &mut [TensorId],
        rates: [TensorId; 3],
    ) -> Result<TensorId, Error> {
        let dtype = b.ty(weight)?.dtype;
        let [step, decay, correction] = rates.map(|rate| converted(b, rate, dtype));
        let (start, direction) = match self.method {
            Method::Sgd { momentum } => {
                if self.weight_decay != 0.0 {
                    gradient = scaled_plus(b, weight, self.weight_decay, gradient)?;
                }
                if let [velocity] = moments {
                    *velocity = scaled_plus(b, *velocity, momentum, gradient)?;
                    gradient = *velocity;
                }
                (weight, gradient)
            }
            Method::AdamW { betas, epsilon } => {
                let square = b.op(Mul, &[gradient, gradient], Auto)?;
                for ((moment, latest), beta) in moments.iter_mut().zip([gradient, square]).zip(betas) {
                    let share = b.with_scalar(Mul, latest, 1.0 - beta, Auto)?;
                    *moment = scaled_plus(b, *moment, beta, share)?;
                }
                let spread = b.op(Sqrt, &[moments[1]], Auto)?;
                let spread = b.op(Mul, &[spread, correction?], Auto)?;
                let spread = b.with_scalar(Add, spread, epsilon, Auto)?;
                let start =
                    if self.weight_decay == 0.0 { weight } else { b.op(Mul, &[weight, decay?], Auto)? };
                (start, b.op(Div, &[moments[0], spread], Auto)?)
            }
        };
        let change = b.op(Mul, &[direction, step?], Auto)?;
        b.op(Sub, &[start, change], Auto)
    }
}

/// `x * factor + y`
fn scaled_plus(
    b: &mut TransformBuilder<'_>,
    x: TensorId,
    factor: f64,
    y: TensorId,
) -> Result<TensorId, Error> {
    let scaled = b.with_scalar(Mul, x, factor, Auto)?;
    b.add(scaled, y, Auto)
}
