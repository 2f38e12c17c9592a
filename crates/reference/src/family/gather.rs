//! Looking up slices by index.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use serde::{Deserialize, Serialize};
use tensor::{Scalar, TensorType};

use crate::definition::{Evaluate, Plan};
use crate::error::{invalid, require};
use crate::operands::{Operands, copy_item};
use crate::shapes::{exactly, has_axis, split_at_axis};
use crate::{Definition, Error};

/// Takes from its first input the slices that its second names. A negative index counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gather {
    /// The axis that is indexed. The indices' axes take its place.
    pub axis: usize,
}

impl Gather {
    /// The slice that `index` names on an axis of length `len`.
    #[inline]
    pub fn resolve(index: Scalar, len: usize) -> Result<usize, Error> {
        let from_start = if index.to_int() < 0 { index.to_int() + len as i128 } else { index.to_int() };
        let found = usize::try_from(from_start).ok().filter(|&index| index < len);
        found.ok_or_else(|| invalid!("index {index} is out of range for an axis of length {len}"))
    }
}

impl Definition for Gather {
    fn name(&self) -> &'static str {
        "Gather"
    }

    fn attributes(&self) -> String {
        format!("axis {}", self.axis)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [table, indices] = exactly(inputs)?;
        has_axis(table, self.axis)?;
        require!(indices.dtype.is_integer(), "the indices are {indices}, not integers");
        let shape = [&table.shape[..self.axis], &indices.shape, &table.shape[self.axis + 1..]].concat();
        Ok(vec![TensorType::new(table.dtype, shape)])
    }
}

impl Evaluate for Gather {
    fn plan(&self, _inputs: &[TensorType], _output: &TensorType) -> Result<Plan, Error> {
        Ok(Plan::default().unaligned())
    }

    fn run(&self, io: Operands<'_>) -> Result<(), Error> {
        let [table, indices] = io.inputs.first();
        let (outer, len, inner) = split_at_axis(table.shape, self.axis);
        let (slice_bytes, count) = (inner * table.dtype.size(), indices.shape.iter().product::<usize>());
        for position in 0..count {
            let index = Self::resolve(indices.scalar(position), len)?;
            for block in 0..outer {
                copy_item(
                    slice_bytes,
                    io.output.bytes,
                    block * count + position,
                    table.bytes,
                    block * len + index,
                );
            }
        }
        Ok(())
    }
}
