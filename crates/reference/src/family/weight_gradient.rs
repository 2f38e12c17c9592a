//! The gradient of a convolution's weights.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use tensor::{Shape, TensorType};

use super::window::{self, Window, area, overlaps, spatial};
use crate::definition::Evaluate;
use crate::error::require;
use crate::operands::Operands;
use crate::shapes::{exactly, joined, same_float};
use crate::{Definition, Error};

/// From the input `[batch, channels, ..]` of a [`Conv`](super::Conv) and the gradient `[batch, outputs, ..]` of
/// its result, the gradient `[outputs, channels / groups, ..]` of its weights.
///
/// The windows take as many positions as that gradient has. For a transposed convolution the two change places.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
                let (to, member, mut sum) = (filter / shape[1], filter % shape[1], 0.0);
                let from = to / group_outputs * shape[1] + member;
                for image in 0..input.shape[0] {
                    let source = (image * input.shape[1] + from) * area(input.shape);
                    let result = (image * gradient.shape[1] + to) * area(gradient.shape);
                    overlap.for_each_row(|position, element| {
                        for x in 0..overlap.row_len {
                            sum += input.float(source + element + x * overlap.stride)
                                * gradient.float(result + position + x);
                        }
                    });
                }
                io.output.set(filter * taps + overlap.tap, sum);
            }
        }
        Ok(())
    }
}
