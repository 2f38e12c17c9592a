//! The ops that a max pool's gradient is made of.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{DType, Scalar, Shape, TensorType};

use super::pool::{Pool, PoolKind};
use super::window::{self, Window, area, as_3d, indices, spatial};
use crate::definition::Evaluate;
use crate::error::require;
use crate::operands::Operands;
use crate::shapes::{exactly, same_float};
use crate::{Definition, Error};

/// For each result of a max pool, which tap gave it, counted in row-major order: a `u8` if that holds them all,
/// and else a `u32`. Of equal elements the first is taken, and NaN is above all numbers.
///
/// It is all that the pool's gradient needs of its input, in far less memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MaxPoolIndices(pub Pool);

/// Takes the gradient of a max pool's result and its [`MaxPoolIndices`], and gives the gradient of its input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unpool {
    /// The pool's windows.
    pub windows: Vec<Window>,
    /// The spatial axes of the pool's input.
    pub lens: Shape,
}

/// The offset in a channel of the element that a tap meets at a position, unless it meets padding.
#[inline]
fn element_at(
    windows: &[Window; 3],
    position: [usize; 3],
    tap: [usize; 3],
    lens: [usize; 3],
) -> Option<usize> {
    (0..3).try_fold(0, |offset, axis| {
        let Window { stride, dilation, before, .. } = windows[axis];
        let index = (position[axis] * stride + tap[axis] * dilation).checked_sub(before)?;
        (index < lens[axis]).then(|| offset * lens[axis] + index)
    })
}

impl Definition for MaxPoolIndices {
    fn name(&self) -> &'static str {
        "MaxPoolIndices"
    }

    fn attributes(&self) -> String {
        self.0.attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(self.0.kind == PoolKind::Max, "only a max pool has indices");
        same_float(inputs)?;
        let mut result = self.0.infer(inputs)?;
        let taps = self.0.windows.iter().map(|window| window.size).collect::<Shape>().element_count();
        result[0].dtype = if taps <= 1 << u8::BITS { DType::U8 } else { DType::U32 };
        Ok(result)
    }
}

impl Evaluate for MaxPoolIndices {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (input, windows) = (io.inputs.get(0), as_3d(&self.0.windows, Window::new(1)));
        let (lens, positions, mut index) = (spatial(input.shape), spatial(io.output.shape), 0);
        for plane in 0..input.shape[0] * input.shape[1] {
            let start = plane * area(input.shape);
            for position in indices(positions) {
                let mut best: Option<(usize, f64)> = None;
                for (number, tap) in indices(windows.map(|window| window.size)).enumerate() {
                    let Some(at) = element_at(&windows, position, tap, lens) else { continue };
                    let value = input.float(start + at);
                    if value.is_nan() || best.is_none_or(|(_, best)| value > best) {
                        best = Some((number, value));
                    }
                }
                Scalar::Int(best.map_or(0, |(number, _)| number as i128)).write(
                    io.output.dtype,
                    io.output.bytes,
                    index,
                );
                index += 1;
            }
        }
        Ok(())
    }
}

impl Definition for Unpool {
    fn name(&self) -> &'static str {
        "Unpool"
    }

    fn attributes(&self) -> String {
        format!("{} to {}", window::describe(&self.windows), self.lens)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [gradient, indices] = exactly(inputs)?;
        window::check_spatial(&self.windows, &gradient.shape)?;
        require!(
            indices.shape == gradient.shape && matches!(indices.dtype, DType::U8 | DType::U32),
            "{indices} are not the max pool indices of {gradient}"
        );
        require!(self.lens.len() == self.windows.len(), "{} has not one length for each window", self.lens);
        Ok(vec![TensorType::new(same_float(&[gradient])?, gradient.shape.select(0..2).then(&self.lens))])
    }
}

impl Evaluate for Unpool {
    fn run(&self, mut io: Operands<'_>) -> Result<(), Error> {
        let ([gradient, taps], windows) = (io.inputs.first(), as_3d(&self.windows, Window::new(1)));
        let ([depth, height, width], lens) = (windows.map(|window| window.size), spatial(io.output.shape));
        io.output.bytes.fill(0);
        for plane in 0..gradient.shape[0] * gradient.shape[1] {
            let start = plane * area(io.output.shape);
            for (position, index) in indices(spatial(gradient.shape)).zip(plane * area(gradient.shape)..) {
                let number = taps.scalar(index).to_int() as usize;
                let tap = [number / width / height, number / width % height, number % width];
                if tap[0] < depth
                    && let Some(at) = element_at(&windows, position, tap, lens)
                {
                    io.output.set(start + at, io.output.float(start + at) + gradient.float(index));
                }
            }
        }
        Ok(())
    }
}
