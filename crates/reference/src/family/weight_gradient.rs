//! The gradient of a convolution's weights.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Shape, TensorType};

use super::window::{self, Overlap, Window, area, overlaps, spatial};
use crate::definition::Evaluate;
use crate::error::require;
use crate::number::{Real, with_float};
use crate::operands::{Input, Operands};
use crate::shapes::{exactly, joined, same_float};
use crate::{Definition, Error};

/// From the input `[batch, channels, ..]` of a [`Conv`](super::Conv) and the gradient `[batch, outputs, ..]` of
/// its result, the gradient `[outputs, channels / groups, ..]` of its weights.
///
/// The windows take as many positions as that gradient has. For a transposed convolution the two change places.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightGradient {
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Channels fall into this many groups, which do not mix.
    pub groups: usize,
}

impl Definition for WeightGradient {
    fn name(&self) -> &'static str {
        "WeightGradient"
    }

    fn attributes(&self) -> String {
        let groups = (self.groups != 1).then(|| format!(", {} groups", self.groups));
        window::describe(&self.windows) + &groups.unwrap_or_default()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, gradient] = exactly(inputs)?;
        inputs.iter().try_for_each(|ty| window::check_spatial(&self.windows, &ty.shape))?;
        let divides = |ty: &&TensorType| ty.shape[1].is_multiple_of(self.groups);
        require!(
            self.groups > 0 && input.shape[0] == gradient.shape[0] && inputs.iter().all(divides),
            "{input} and {gradient} are not one batch with channels in {} groups",
            self.groups
        );
        let taps: Shape = self.windows.iter().map(|window| window.size).collect();
        let shape = joined(&[gradient.shape[1], input.shape[1] / self.groups], &taps);
        Ok(vec![TensorType::new(same_float(inputs)?, shape)])
    }
}

impl Evaluate for WeightGradient {
    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let ([input, gradient], shape) = (io.inputs.first(), io.output.shape);
        let (group_outputs, taps) = (shape[0] / self.groups, area(shape));
        io.output.bytes.fill(0);
        for overlap in overlaps(&self.windows, spatial(gradient.shape), spatial(input.shape)) {
            for filter in 0..shape[0] * shape[1] {
                let (to, member) = (filter / shape[1], filter % shape[1]);
                let from = to / group_outputs * shape[1] + member;
                let sum =
                    with_float!(input.dtype, T => correlate::<T>([input, gradient], [from, to], &overlap));
                io.output.set(filter * taps + overlap.tap, sum);
            }
        }
        Ok(())
    }
}

/// The sum, over the batch and one tap's positions, of an input channel times a channel of the gradient.
fn correlate<T: Real>([input, gradient]: [Input<'_>; 2], [from, to]: [usize; 2], overlap: &Overlap) -> f64 {
    let (&Overlap { row_len, stride, .. }, mut sum) = (overlap, 0.0);
    for image in 0..input.shape[0] {
        let source = (image * input.shape[1] + from) * area(input.shape);
        let result = (image * gradient.shape[1] + to) * area(gradient.shape);
        overlap.for_each_row(|position, element| {
            let terms = input.line::<T>(source + element, stride, row_len).zip(gradient.line::<T>(
                result + position,
                1,
                row_len,
            ));
            sum = terms.fold(sum, |sum, (a, b)| sum + a * b);
        });
    }
    sum
}
