//! Surrounding a tensor with one value.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Layout, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, copy_item};
use crate::shapes::{exactly, same_dtype};
use crate::{Definition, Error};

/// Surrounds its first input with copies of its second, a scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pad {
    /// For each axis, how many elements come before the input and how many after.
    pub margins: Vec<(usize, usize)>,
}

impl Definition for Pad {
    fn name(&self) -> &'static str {
        "Pad"
    }

    fn attributes(&self) -> String {
        format!("{:?}", self.margins)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, value] = exactly(inputs)?;
        require!(value.shape.is_empty(), "the value to pad with is {value}, not a scalar");
        require!(
            self.margins.len() == input.shape.len(),
            "{input} has margins for {} axes",
            self.margins.len()
        );
        let lens = input.shape.iter().zip(&self.margins);
        let shape =
            lens.map(|(len, &(before, after))| len.saturating_add(before).saturating_add(after)).collect();
        Ok(vec![TensorType { dtype: same_dtype(inputs)?, shape }])
    }
}

impl Evaluate for Pad {
    fn plan(&self, inputs: &[TensorType], output: &TensorType) -> Result<Plan, Error> {
        let (input, whole) = (&inputs[0], Layout::dense(&output.shape));
        let inside = self.margins.iter().enumerate().try_fold(whole, |layout, (axis, &(before, _))| {
            layout.sliced(axis, (before..before + input.shape[axis]).into())
        });
        Ok(Plan::with_layouts([inside.ok_or_else(|| invalid!("{input} does not fit inside its margins"))?]))
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let ([input, value], size) = (io.inputs.first(), io.output.dtype.size());
        for to in 0..io.output.element_count() {
            copy_item(size, io.output.bytes, to, value.bytes, 0);
        }
        for (from, to) in io.layouts[0].positions().enumerate() {
            copy_item(size, io.output.bytes, to, input.bytes, from);
        }
        Ok(())
    }
}
