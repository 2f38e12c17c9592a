//! Layer and RMS normalisation.

use crate::error::Result;
use crate::nest::{Address, Cursor, OUTPUT};
use crate::rows::{self, RowKernel, fold_vectors};
use crate::simd::{Simd, for_vectors};
use crate::{Kernel, Machine, View};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias` over the last axis, which must be contiguous.
///
/// The inputs are `input`, then the scale and the bias if there are any. `input` may be the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Norm {
    /// What is normalised.
    pub input: View,
    /// The result, of the same shape.
    pub output: View,
    /// Added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken as zero, which makes this an RMS norm.
    pub rms: bool,
    /// Broadcast along the outer axes.
    pub scale: Option<View>,
    /// Broadcast along the outer axes.
    pub bias: Option<View>,
}

impl Norm {
    /// A layer norm with no scale or bias.
    pub fn new(input: View, output: View, epsilon: f32) -> Self {
        Self { input, output, epsilon, rms: false, scale: None, bias: None }
    }

    /// Plans the kernel.
    ///
    /// # Errors
    /// If the shapes disagree, or [`Strides`](crate::Error::Strides) if a last axis is not contiguous.
    pub fn build(&self, machine: &Machine) -> Result<Kernel> {
        let inputs: Vec<_> = std::iter::once(&self.input).chain(&self.scale).chain(&self.bias).collect();
        let (scale, bias) = (self.scale.as_ref().map(|_| 2), self.bias.as_ref().map(|_| inputs.len()));
        rows::build(Row { epsilon: self.epsilon, rms: self.rms, scale, bias }, &inputs, &self.output, machine)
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
        let spread = V::splat((squares.sum() / len as f32 + self.epsilon).sqrt());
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
