//! The learning rate at each step.

use std::f64::consts::PI;

/// What the learning rate does after the warm-up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// It stays as it is.
    #[default]
    Constant,
    /// It falls to zero in a straight line.
    Linear,
    /// It falls to zero along half a cosine wave.
    Cosine,
}

impl Schedule {
    /// The share of the full rate at a step, counted from 0.
    pub(super) fn share(self, step: u64, warm_up: u64, steps: u64) -> f64 {
        if step < warm_up {
            return (step + 1) as f64 / warm_up as f64;
        }
        let done = (step - warm_up) as f64 / (steps - warm_up) as f64;
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - done,
            Self::Cosine => f64::midpoint(1.0, (PI * done).cos()),
        }
    }
}
