//! Joining tensors along an axis.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::TensorType;

use crate::definition::Evaluate;
use crate::error::require;
use crate::operands::{Operands, copy_item};
use crate::shapes::{has_axis, same_dtype, split_at_axis};
use crate::{Definition, Error};

/// Joins its inputs along an axis. In place, their producers write straight into the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Concat {
    /// The one axis on which the inputs may differ.
    pub axis: usize,
}

impl Definition for Concat {
    fn name(&self) -> &'static str {
        "Concat"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        same_dtype(inputs)?;
        let mut result = inputs[0].clone();
        let mut total: usize = 0;
        for &input in inputs {
            has_axis(input, self.axis)?;
            result.shape[self.axis] = input.shape[self.axis];
            require!(result == *input, "{} and {input} differ on another axis than {}", inputs[0], self.axis);
            total = total.saturating_add(input.shape[self.axis]);
        }
        result.shape[self.axis] = total;
        Ok(vec![result])
    }
}

impl Evaluate for Concat {
    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let (rows, ..) = split_at_axis(io.output.shape, self.axis);
        let (row_bytes, mut start) = (io.output.bytes.len() / rows, 0);
        for input in io.inputs.bytes.iter().filter(|input| !input.is_empty()) {
            let width = input.len() / rows;
            for row in 0..rows {
                copy_item(width, &mut io.output.bytes[row * row_bytes + start..], 0, input, row);
            }
            start += width;
        }
        Ok(())
    }
}
