//! Products of 8-bit integers, with exact sums.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use tensor::{DType, Shape, TensorType};

use super::conv::Conv;
use super::matmul::MatMul;
use super::window::{area, overlaps, spatial};
use crate::definition::{Evaluate, Plan};
use crate::error::require;
use crate::operands::{Input, Operands, elements_mut};
use crate::shapes::{broadcast_layout, exactly, joined, matrices, same_dtype};
use crate::{Definition, Error};

/// `(a - a_zero) (b - b_zero)` as a [`MatMul`] with wrapping `i32` sums, from the inputs `a`, `b`, `a_zero` and `b_zero`.
///
/// Each side is `u8` or `i8`. Its zero point has its type, and broadcasts to it but does not vary along the depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntegerMatMul;

/// A [`Conv`] of `x - x_zero` by `weights - weights_zero` with wrapping `i32` sums, from those four inputs in the order
/// of [`IntegerMatMul`]. It is not transposed.
///
/// `x_zero` has no axes, and pads the input. `weights_zero` has none, or is a list with one for each output channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IntegerConv(pub Conv);

/// The shape of a product of the first two inputs, if both are bytes of the type of their zero points.
fn sums(product: &dyn Definition, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
    let [a, b, a_zero, b_zero] = exactly(inputs)?;
    for side in [[a, a_zero], [b, b_zero]] {
        require!(same_dtype(&side)?.is_byte(), "it takes 8-bit integers, not {}", side[0]);
    }
    let floats = [a, b].map(|ty| TensorType::new(DType::F32, &ty.shape));
    Ok(vec![TensorType::new(DType::I32, product.infer(&floats.each_ref())?.remove(0).shape)])
}

#[inline]
fn byte(input: Input<'_>, index: usize) -> i32 {
    if input.dtype == DType::I8 { (input.bytes[index] as i8).into() } else { input.bytes[index].into() }
}

impl Definition for IntegerMatMul {
    fn name(&self) -> &'static str {
        "IntegerMatMul"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let result = sums(&MatMul, inputs)?;
        for side in 0..2 {
            let mut lines = inputs[side].shape.clone();
            lines[inputs[side].shape.len() - 1 - side] = 1;
            broadcast_layout(&inputs[2 + side].shape, &lines)?;
        }
        Ok(result)
    }
}

impl Evaluate for IntegerMatMul {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let (batch, rows, columns) = matrices(output)?;
        let sides = inputs[..2].iter().map(|ty| broadcast_layout(matrices(ty)?.0, batch));
        let zeros =
            inputs[2..].iter().map(|ty| broadcast_layout(&ty.shape, &joined(batch, &[rows, columns])));
        Ok(Plan::with_layouts(sides.chain(zeros).collect::<Result<crate::definition::Layouts, _>>()?))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ((_, rows, depth), (_, _, columns)) =
            (matrices(&io.inputs.types[0])?, matrices(&io.inputs.types[1])?);
        let [a, b, a_zero, b_zero] = io.inputs.first();
        let mut zeros = io.layouts[2].positions().zip(io.layouts[3].positions());
        let products = elements_mut::<i32>(io.output.bytes)?.chunks_exact_mut(rows * columns);
        for (product, (left, right)) in products.zip(io.layouts[0].positions().zip(io.layouts[1].positions()))
        {
            for ((index, sum), zeros) in product.iter_mut().enumerate().zip(&mut zeros) {
                let (row, column) =
                    ((left * rows + index / columns) * depth, right * depth * columns + index % columns);
                let zeros = [byte(a_zero, zeros.0), byte(b_zero, zeros.1)];
                let term = |k| (byte(a, row + k) - zeros[0]) * (byte(b, column + k * columns) - zeros[1]);
                *sum = (0..depth).map(term).fold(0, i32::wrapping_add);
            }
        }
        Ok(())
    }
}

impl Definition for IntegerConv {
    fn name(&self) -> &'static str {
        "IntegerConv"
    }

    fn attributes(&self) -> String {
        self.0.attributes()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let result = sums(&self.0, inputs)?;
        require!(self.0.transposed.is_none(), "it cannot be transposed");
        let fits = [Shape::default(), [result[0].shape[1]].into()].contains(&inputs[3].shape);
        require!(fits && inputs[2].shape.is_empty(), "the zero points {:?} do not suit it", &inputs[2..]);
        Ok(result)
    }
}

impl Evaluate for IntegerConv {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ([x, weights, x_zero, weights_zero], shape) = (io.inputs.first(), io.output.shape);
        let (group_inputs, group_outputs) = (weights.shape[1], shape[1] / self.0.groups);
        let planes = elements_mut::<i32>(io.output.bytes)?.chunks_exact_mut(area(shape));
        for (plane, sums) in planes.enumerate() {
            let (image, to) = (plane / shape[1], plane % shape[1]);
            let zeros = [byte(x_zero, 0), byte(weights_zero, to % weights_zero.bytes.len())];
            sums.fill(0);
            for overlap in overlaps(&self.0.windows, spatial(shape), spatial(x.shape)) {
                for member in 0..group_inputs {
                    let source =
                        (image * x.shape[1] + to / group_outputs * group_inputs + member) * area(x.shape);
                    let weight =
                        byte(weights, (to * group_inputs + member) * area(weights.shape) + overlap.tap);
                    overlap.for_each_row(|position, element| {
                        for (step, sum) in sums[position..][..overlap.row_len].iter_mut().enumerate() {
                            let value = byte(x, source + element + step * overlap.stride);
                            *sum = sum.wrapping_add((value - zeros[0]) * (weight - zeros[1]));
                        }
                    });
                }
            }
        }
        Ok(())
    }
}
