//! Layer and RMS normalisation.

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::error::{Error, Result};
use crate::list::List;
use crate::nest::{Cursor, OUTPUT};
use crate::rows::{self, RowKernel, fold_vectors};
use crate::simd::{Simd, for_vectors};
use crate::{Constant, Kernel, Machine, View};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias` over the last axis, which must be contiguous.
///
/// The inputs are `x`, which may be the output, and then the scale and the bias if there are any. Those two are
/// broadcast along the outer axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Norm {
    /// Added to the variance.
    pub epsilon: Constant,
    /// Whether the mean is taken as zero, which makes this an RMS norm.
    pub rms: bool,
    /// Whether a scale is among the inputs.
    pub has_scale: bool,
    /// Whether a bias is among the inputs.
    pub has_bias: bool,
}

impl Norm {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let expected = 1 + usize::from(self.has_scale) + usize::from(self.has_bias);
        if inputs.len() != expected {
            return Err(Error::InputCount { expected, given: inputs.len() });
        }
        let (scale, bias) = (self.has_scale.then_some(2), self.has_bias.then_some(inputs.len()));
        let row = Row { epsilon: self.epsilon.get(), rms: self.rms, scale, bias };
        rows::plan(row, &inputs.iter().collect::<List<_>>(), output, machine)
    }
}

struct Row {
    epsilon: f32,
    rms: bool,
    /// Slots.
    scale: Option<usize>,
    bias: Option<usize>,
}

impl RowKernel for Row {
    const NAME: &'static str = "norm";
    const COST: usize = 6;

    #[inline(always)]
    unsafe fn row<V: Simd>(&self, at: &Cursor, len: usize) {
        let (from, to) = (at.floats(1), at.floats(OUTPUT));
        // The first estimate of the mean is rounded, and a small variance would magnify that. The deviations from
        // it give what it missed, so that a constant row has no deviation at all.
        let mut mean = [V::zero(); 2];
        for pass in 0..if self.rms { 0 } else { 2 } {
            let sum = fold_vectors!(V, len, V::zero(), V::add, |sum, at, count| {
                sum.add(V::load_up_to(from.at(at), count).sub(mean[0]).first_or(count, V::zero()))
            });
            mean[pass] = V::splat(sum.sum() / len as f32);
        }
        let squares = fold_vectors!(V, len, V::zero(), V::add, |sum, at, count| {
            let deviation =
                V::load_up_to(from.at(at), count).sub(mean[0]).sub(mean[1]).first_or(count, V::zero());
            deviation.mul_add(deviation, sum)
        });
        let spread = V::splat(squares.sum() / len as f32 + self.epsilon).sqrt();
        let (scale, bias) = (self.scale.map(|slot| at.floats(slot)), self.bias.map(|slot| at.floats(slot)));
        for_vectors!(V, len, |at, count| {
            let mut value = V::load_up_to(from.at(at), count).sub(mean[0]).sub(mean[1]).div(spread);
            if let Some(scale) = scale {
                value = value.mul(V::load_up_to(scale.at(at), count));
            }
            if let Some(bias) = bias {
                value = value.add(V::load_up_to(bias.at(at), count));
            }
            value.store_up_to(to.at(at), count);
        });
    }
}
