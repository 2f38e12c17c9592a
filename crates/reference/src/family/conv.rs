//! Convolutions, forward and transposed.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Shape, TensorType};

use super::window::{self, Overlap, Window, area, overlaps, spatial};
use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::number::{Real, with_float};
use crate::operands::{Operands, elements, elements_mut};
use crate::shapes::{exactly, joined, same_float};
use crate::{Definition, Error};

/// Convolves `[batch, channels, ..]` with weights `[output channels, channels / groups, ..]`.
///
/// A bias is a separate `Add`, which a back end fuses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conv {
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Channels fall into this many groups, which do not mix.
    pub groups: usize,
    /// Makes it the transpose, with this many elements added to the end of each spatial axis.
    /// The windows then slide over the output, and the weights are `[channels, output channels / groups, ..]`.
    pub transposed: Option<Shape>,
}

impl Conv {
    fn output_len(&self, axis: usize, len: usize) -> Result<usize, Error> {
        let window = self.windows[axis];
        let Some(added) = &self.transposed else { return Ok(window.max_offset(len)? / window.stride + 1) };
        let spread =
            len.checked_sub(1).and_then(|gaps| gaps.checked_mul(window.stride)?.checked_add(window.extent()));
        let cropped = spread.and_then(|spread| {
            spread.checked_add(*added.get(axis)?)?.checked_sub(window.before + window.after)
        });
        cropped.ok_or_else(|| invalid!("the window {window} leaves no output for an axis of length {len}"))
    }
}

impl Definition for Conv {
    fn name(&self) -> &'static str {
        if self.transposed.is_some() { "ConvTranspose" } else { "Conv" }
    }

    fn attributes(&self) -> String {
        let groups = (self.groups != 1).then(|| format!(", {} groups", self.groups));
        let added = self
            .transposed
            .iter()
            .filter(|added| added.iter().any(|&len| len > 0))
            .map(|added| format!(", plus {added}"));
        [window::describe(&self.windows)].into_iter().chain(groups).chain(added).collect()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, weights] = exactly(inputs)?;
        window::check_spatial(&self.windows, &input.shape)?;
        let sizes: Shape = self.windows.iter().map(|window| window.size).collect();
        require!(
            weights.shape.get(2..) == Some(&sizes),
            "the weights {weights} do not suit a window of {sizes}"
        );
        let (whole, per_group) = (weights.shape[0], weights.shape[1].saturating_mul(self.groups));
        let (channels, output_channels) =
            if self.transposed.is_some() { (whole, per_group) } else { (per_group, whole) };
        require!(
            self.groups > 0 && whole.is_multiple_of(self.groups) && channels == input.shape[1],
            "the weights {weights} in {} groups do not suit the channels of {input}",
            self.groups
        );
        let lens = input.shape[2..].iter().enumerate().map(|(axis, &len)| self.output_len(axis, len));
        let shape = joined(&[input.shape[0], output_channels], &lens.collect::<Result<Shape, _>>()?);
        Ok(vec![TensorType::new(same_float(inputs)?, shape)])
    }
}

impl Evaluate for Conv {
    fn plan(&self, _inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::with_floats(area(&output.shape)))
    }

    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let ([input, weights], shape, transposed) =
            (io.inputs.first(), io.output.shape, self.transposed.is_some());
        let (group_inputs, group_outputs) = (input.shape[1] / self.groups, shape[1] / self.groups);
        let [positions, lens] =
            if transposed { [input.shape, shape] } else { [shape, input.shape] }.map(spatial);
        let (taps, plane_bytes) = (area(weights.shape), area(input.shape) * input.dtype.size());
        let accumulate: Accumulate = with_float!(input.dtype, T => accumulate::<T>);
        let sums = elements_mut::<f64>(io.scratch)?;
        for plane in 0..shape[0] * shape[1] {
            let (image, to) = (plane / shape[1], plane % shape[1]);
            sums.fill(0.0);
            for overlap in overlaps(&self.windows, positions, lens) {
                for member in 0..group_inputs {
                    let from = to / group_outputs * group_inputs + member;
                    let filter = if transposed {
                        from * group_outputs + to % group_outputs
                    } else {
                        to * group_inputs + member
                    };
                    let source = &input.bytes[(image * input.shape[1] + from) * plane_bytes..][..plane_bytes];
                    accumulate(
                        sums,
                        source,
                        weights.float(filter * taps + overlap.tap),
                        &overlap,
                        transposed,
                    )?;
                }
            }
            for (index, &sum) in sums.iter().enumerate() {
                io.output.set(plane * sums.len() + index, sum);
            }
        }
        Ok(())
    }
}

type Accumulate = fn(&mut [f64], &[u8], f64, &Overlap, bool) -> Result<(), Error>;

/// Adds one input channel, times the weight of one tap, to the sums of an output channel.
fn accumulate<T: Real>(
    sums: &mut [f64],
    source: &[u8],
    weight: f64,
    overlap: &Overlap,
    transposed: bool,
) -> Result<(), Error> {
    let (source, &Overlap { row_len, stride, .. }) = (elements::<T>(source)?, overlap);
    let (to_step, from_step) = if transposed { (stride, 1) } else { (1, stride) };
    overlap.for_each_row(|position, element| {
        let (to, from) = if transposed { (element, position) } else { (position, element) };
        if stride == 1 {
            for (sum, value) in sums[to..][..row_len].iter_mut().zip(&source[from..]) {
                *sum += weight * value.widen();
            }
        } else {
            for x in 0..row_len {
                sums[to + x * to_step] += weight * source[from + x * from_step].widen();
            }
        }
    });
    Ok(())
}
